"""What a model's files say about its text: how prompts are written, where responses end, how much fits."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from hintrl.config import PromptConfig
from hintrl.data.problem import Problem
from hintrl.evaluation.exam import Exam
from hintrl.rollout.group import Hint
from hintrl.rollout.prompts import Prompts
from hintrl_client import InputError
from hintrl_services.inference.builtin.loading import load_causal_config
from hintrl_services.inference.model_files import declared_eos, load_tokenizer


def load_prompts(model: str, config: PromptConfig, stop_tokens: Sequence[str] = ()) -> tuple[Prompts, int | None]:
    """The model's prompts, and the length of its context if it has one."""
    architecture = load_causal_config(model)
    prompts = Prompts(config, load_tokenizer(model), eos_ids=declared_eos(model, architecture), stop_tokens=stop_tokens)
    return prompts, getattr(architecture.get_text_config(), "max_position_embeddings", None)


@dataclass(frozen=True)
class PromptLimit:
    tokens: int
    advice: str

    @classmethod
    def of(cls, allowed: int, context: int | None, response: int, response_setting: str) -> "PromptLimit":
        if context is None or allowed <= context - response:
            return cls(allowed, "Raise prompt.max_tokens")
        if response >= context:
            raise InputError(f"{response_setting} ({response}) leaves no room in the model's context of {context}")
        return cls(context - response, f"The model's context is {context} tokens: lower {response_setting}")

    def check(self, prompts: Prompts, problems: Iterable[tuple[Problem, Sequence[Hint]]]) -> None:
        """Each problem comes with the hints that its prompt may get."""
        over = []
        for problem, hints in problems:
            length = max(len(prompts.of(problem, each)) for each in (None, *hints))
            if length > self.tokens:
                over.append((length, problem.source))
        if over:
            length, source = max(over)
            raise InputError(
                f"{len(over)} of the prompts are over the limit of {self.tokens} tokens, and none is ever cut. "
                f"The longest has {length} ({source}). {self.advice}, or remove those problems."
            )


def check_solutions(problems: Iterable[Problem], prompts: Prompts, context: int | None) -> None:
    for problem in problems:
        length = len(prompt := prompts.of(problem)) + len(prompts.response(problem.solution or "", prompt))
        if context is not None and length > context:
            raise InputError(
                f"with its solution, {problem.source} has {length} tokens, and the model's context is {context}. "
                "None is ever cut: remove the problem, or give it a shorter solution."
            )


def check_exams(exams: Sequence[Exam], prompts: Prompts, allowed: int, context: int | None) -> None:
    for exam in exams:
        limit = PromptLimit.of(allowed, context, exam.max_tokens, "eval.max_tokens")
        limit.check(prompts, [(problem, ()) for problem in exam.problems.values()])
