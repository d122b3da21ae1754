"""Lays a problem out as the turns of a conversation."""

import re

from hintrl.config.prompt_settings import PromptConfig
from hintrl.records.group import Hint
from hintrl.records.problem import Problem, Turn


def conversation(config: PromptConfig, problem: Problem, hint: Hint | None = None) -> list[Turn]:
    """Returns a prompt's turns: one system message, the examples, the problem's earlier turns, and its question."""
    system, earlier = [config.system_for(problem.kind, has_answer=bool(problem.answer))], list(problem.earlier_turns)
    while earlier and earlier[0].role == "system":
        system.append(earlier.pop(0).content)
    turns = [Turn("system", "\n\n".join(filter(None, system)))] if any(system) else []
    for example in config.examples:
        shown = None if example.hint is None else Hint(example.hint)
        turns += [_user_turn(config, example.question, shown), Turn("assistant", example.response)]
    question = problem.question + (config.choice if problem.kind == "choice" else "")
    return [*turns, *earlier, _user_turn(config, question, hint)]


def _user_turn(config: PromptConfig, question: str, hint: Hint | None) -> Turn:
    template = config.plain if hint is None else config.prefixed if hint.is_prefix else config.hinted
    values = {"question": question} | dict.fromkeys(("hint", "prefix"), hint.text if hint else "")
    # Not str.format, which would trip over the braces of LaTeX.
    return Turn("user", re.sub(r"\{(question|hint|prefix)\}", lambda m: values[m[1]], template))
