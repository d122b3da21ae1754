"""Checks that a chat template renders all that it is given. Some skip a turn without a word."""

import logging
from collections.abc import Iterator
from contextlib import suppress

from hintrl.config.prompt_settings import Example, PromptConfig
from hintrl.records.group import Hint
from hintrl.records.problem import Problem, Turn
from hintrl.rollout.chat_template import ChatTemplate, TemplateRefusal, message, placeholder
from hintrl.rollout.conversation import conversation
from hintrl_client import InputError

log = logging.getLogger(__name__)

PLAIN_ADVICE = "With prompt.chat = false, the prompt is plain text."

_SYSTEM_ADVICE = "Set prompt.system = '', and put the instruction in prompt.plain, prompt.hinted and prompt.prefixed."


def unread_argument(name: str) -> str:
    return f"prompt.template_args.{name} would do nothing: no chat template here reads it"


def check_settings(template: ChatTemplate, config: PromptConfig) -> Iterator[str]:
    """Yields each way in which the template would not honour the settings, with advice."""
    if fault := find_fault(template, config):
        # The advice is to leave out the least with which the template works.
        without_system = config.model_copy(update={"system": "", "code": None})
        if (config.system or config.code) and not find_fault(template, without_system):
            yield f"{fault}. {_SYSTEM_ADVICE}"
        elif config.examples and not find_fault(template, config.model_copy(update={"examples": []})):
            yield f"{fault}. Leave prompt.examples out. {PLAIN_ADVICE}"
        else:
            yield f"{fault}. {PLAIN_ADVICE}"
    for name, value in config.template_args.items():
        word = value.lower() if isinstance(value, str) else None
        if not template.reads(name):
            yield unread_argument(name)
        elif word in ("true", "false") and not template.renders_alike({name: word == "true"}):
            yield f"prompt.template_args.{name} is the text {value!r}: write {word}, without quotes"
    if any("</think>" in example.response for example in config.examples) and _drops_earlier_thinking(template):
        log.warning("the model's chat template leaves out the thinking of prompt.examples, and shows only the answers")


def check_earlier_turns(template: ChatTemplate, config: PromptConfig, problem: Problem) -> None:
    """Raises unless the template renders a conversation with the roles of this problem's."""
    if fault := find_fault(template, config, problem.earlier_turns):
        roles = ", ".join(turn.role for turn in problem.earlier_turns)
        raise InputError(
            f"{problem.source} has turns before its question ({roles}), and {fault}. "
            f"Join them with the question in the data. {PLAIN_ADVICE}"
        )


def find_fault(template: ChatTemplate, config: PromptConfig, earlier: tuple[Turn, ...] = ()) -> str | None:
    """Renders the prompts with a placeholder for each text, and says what goes wrong, if anything does."""
    parts: dict[str, str] = {}

    def stand_in(part: str) -> str:
        parts[text := placeholder(len(parts))] = part
        return text

    question, shown = stand_in("the question"), "one of prompt.examples"
    examples = [Example(question=stand_in(shown), response=stand_in(shown)) for _ in config.examples]
    config = config.model_copy(
        update={"system": (config.system or config.code or "") and stand_in("the system message"), "examples": examples}
    )
    turns = tuple(Turn(role, stand_in(f"an earlier {role} turn")) for role, _ in earlier)
    problem, hinted = Problem(question, "", earlier_turns=turns), stand_in("the hint")
    for hint in (None, Hint(hinted), Hint(hinted, is_prefix=True)):
        try:
            (text,) = template.render([[message(*turn) for turn in conversation(config, problem, hint)]])
        except TemplateRefusal as error:
            return f"the model's chat template refuses the prompt: {str(error).rstrip('.')}"
        for stand, part in parts.items():
            if stand not in text and (hint or stand != hinted):
                return f"the model's chat template leaves out {part}"
    return None


def _drops_earlier_thinking(template: ChatTemplate) -> bool:
    question, reply = message("user", "Q"), message("assistant", f"<think>{placeholder(0)}</think>A")
    with suppress(TemplateRefusal):
        return placeholder(0) not in template.render([[question, reply, question]])[0]
    return False
