"""The settings of `[prompt]`."""

import datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field

from hintrl.config.sections import Count, Section

_BOXED = "Solve the problem step by step, and put only the final answer in \\boxed{}."
_UNBOXED = "Solve the problem step by step."
_FENCED = "Solve the problem in Python, and put the whole program in one fenced code block at the end."


def _must_contain(*fields: str) -> AfterValidator:
    def check(template: str) -> str:
        if missing := [field for field in fields if field not in template]:
            raise ValueError(f"must contain {missing[0]}")
        return template

    return AfterValidator(check)


class Example(Section):
    question: str
    response: str
    hint: str | None = None


class PromptConfig(Section):
    system: str = _BOXED
    """The system message. Empty leaves it out. Rows without an answer get this default without its box."""
    code: str | None = None
    """The system message of `code` rows. Unset, it asks for a fenced block, or is `system` if you have set that."""
    plain: Annotated[str, _must_contain("{question}")] = "{question}"
    """The user's turn."""
    hinted: Annotated[str, _must_contain("{question}", "{hint}")] = "{question}\nHint: {hint}"
    """The user's turn on a retry with a hint."""
    prefixed: Annotated[str, _must_contain("{question}", "{prefix}")] = "{question}\nA solution begins: {prefix}"
    """The user's turn with the beginning of the reference solution."""
    choice: str = "\n\nAnswer with the letter of the right option."
    """The text that follows a multiple-choice question."""
    examples: list[Example] = []
    """Worked exchanges before the question, each with `question`, `response` and, optionally, `hint`."""
    chat: bool = True
    """Use the tokenizer's chat template if it has one. Otherwise the prompt is plain text."""
    template_args: dict[str, Any] = {}
    """Arguments of the chat template, such as `enable_thinking = false`."""
    date: Annotated[datetime.date, Field(strict=False)] | None = None
    """Today's date, for a chat template that writes it. Unset, it is the day on which the run began."""
    max_tokens: Count = 2048
    """The longest prompt allowed. A longer one is reported, never cut."""

    def system_for(self, kind: str, *, has_answer: bool) -> str:
        if kind == "code" and self.code is not None:
            return self.code
        if self.system != _BOXED:
            return self.system
        return _FENCED if kind == "code" else _BOXED if has_answer else _UNBOXED

    def dated(self, date: datetime.date | str | None) -> Self:
        """Returns these settings with `date`, unless they have one."""
        return self if self.date or not date else self.model_validate(dict(self) | {"date": date})
