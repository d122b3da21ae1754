"""The JSON bodies of the services' routes."""

import math
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from hintrl_client.text import storable

MAX_BATCH_ITEMS = 4096
MAX_BODY_BYTES = 32 * 2**20
MAX_FEEDBACK_CHARACTERS = 4000
MAX_ATTEMPT_CHARACTERS = 8000
_MAX_KEYS = 32

StorableText = Annotated[str, BeforeValidator(lambda value: storable(value) if isinstance(value, str) else value)]
Kind = str
"""One of the built-in kinds, or the name of a grader that the reward service was started with."""
KINDS_WITH_GOLD = ("math", "choice", "text")
BUILT_IN_KINDS = (*KINDS_WITH_GOLD, "code")
KIND_PATTERN = r"^[A-Za-z][A-Za-z0-9_-]{0,63}$"
Extraction = Literal["boxed", "math_verify"]
VerdictStatus = Literal["correct", "incorrect", "no_answer", "timeout", "bad_gold", "error"]
HintStatus = Literal["stored", "generated", "missing", "rejected", "error"]


class JsonBody(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, use_attribute_docstrings=True)


class RequestBody(JsonBody):
    """A request body refuses unknown fields, since a misspelt option would otherwise be silently ignored."""

    model_config = ConfigDict(extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _cut_unknown_fields(cls, fields: Any) -> Any:
        """Keeps one unknown field of many, since each would cost a kilobyte as an error of its own."""
        if not isinstance(fields, dict) or len(fields) <= _MAX_KEYS:
            return fields
        unknown = next(name for name in fields if name not in cls.model_fields)
        return {name: fields[name] for name in (*cls.model_fields, unknown) if name in fields}

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_non_finite(cls, value: Any) -> Any:
        """A number is taken for its text. But NaN is how pandas writes an empty cell, and 1e999 is read as infinity."""
        if isinstance(value, float) and not math.isfinite(value):
            raise ValueError(f"{value} is neither text nor a finite number; a missing value is null, or left out")
        return value


ItemT = TypeVar("ItemT", bound=JsonBody)
ProblemT = TypeVar("ProblemT", bound="RewardItem | HintQuery")


class BatchRequest(RequestBody, Generic[ItemT]):
    items: list[ItemT] = Field(max_length=MAX_BATCH_ITEMS, fail_fast=True)


class Results(JsonBody, Generic[ItemT]):
    results: list[ItemT]
    """One result for each item, in the items' order."""


class ErrorDetail(JsonBody):
    code: str
    message: str


class ErrorBody(JsonBody):
    error: ErrorDetail


def _with_gold(item: ProblemT) -> ProblemT:
    if item.kind in KINDS_WITH_GOLD and "answer" not in item.model_fields_set:
        raise ValueError(f"answer: Field required for the kind {item.kind}")
    return item


class RewardItem(RequestBody):
    # Not StorableText: searching a long completion for what cannot be stored would take a third of a request's time.
    completion: str = Field(examples=["Half of one is \\boxed{0.5}"])
    answer: StorableText = Field(default="", examples=["\\frac12"])
    """The gold answer: LaTeX, a number, an option's letter or words. Only `math`, `choice` and `text` need one."""
    kind: Kind = Field(default="math", pattern=KIND_PATTERN, examples=list(BUILT_IN_KINDS))
    """`math`, `choice`, `text`, `code`, or the name of a grader that the service was started with."""
    question: str | None = Field(default=None, examples=["What is half of one?"], exclude_if=lambda text: text is None)
    """With the question, an answer that only repeats an expression of it is wrong."""
    extra: dict[str, Any] | None = Field(default=None, examples=[None], exclude_if=lambda extra: extra is None)
    """The problem's other columns: `tests` and `setup` for `code`, and whatever a named grader reads."""

    @model_validator(mode="after")
    def _require_gold(self) -> Self:
        return _with_gold(self)


class Kinds(JsonBody):
    kinds: list[Kind]
    """The kinds that the service grades."""
    versions: dict[Kind, str] = {}
    """Each grader's version, which changes with its source."""
    refused: dict[Kind, str] = {}
    """Why it cannot grade each of the other built-in kinds, such as `code` without a sandbox."""


class RewardRequest(BatchRequest[RewardItem]):
    extraction: Extraction = "boxed"
    """`math_verify` grades maths with Math-Verify as it comes, which also finds unboxed answers. It is for
    comparing with published scores, and is easier for a policy to exploit."""


class Verdict(JsonBody):
    reward: float | None = Field(examples=[1.0])
    """1 if correct; null for `bad_gold` and `error`, which say nothing about the completion; else 0.
    A named grader gives any number."""
    status: VerdictStatus
    extracted: StorableText | None = Field(default=None, examples=["0.5"])
    """The answer that was found in the completion."""
    feedback: StorableText | None = Field(default=None, examples=[None], exclude_if=lambda text: text is None)
    """What the grader has to say, such as which test failed and how. It is cut at 4,000 characters."""

    @field_validator("feedback")
    @classmethod
    def _cut_feedback(cls, text: str | None) -> str | None:
        return text if len(text or "") <= MAX_FEEDBACK_CHARACTERS else f"{text:.{MAX_FEEDBACK_CHARACTERS - 1}}…"

    @classmethod
    def of(cls, status: VerdictStatus, extracted: str | None = None, feedback: str | None = None) -> "Verdict":
        reward = None if status in ("bad_gold", "error") else float(status == "correct")
        return cls(reward=reward, status=status, extracted=extracted, feedback=feedback)


class HintQuery(RequestBody):
    question: StorableText = Field(examples=["How many positive integers below 1000 are multiples of 3 and of 5?"])
    answer: StorableText = Field(default="", examples=["66"])
    """Only `math`, `choice` and `text` need one."""
    solution: StorableText | None = Field(default=None, examples=[None])
    """A reference solution. It is shown to the teacher, if it is asked for a hint. It is not stored."""
    kind: Kind | None = Field(default="math", pattern=KIND_PATTERN, examples=["math"], exclude_if=lambda k: k == "math")
    """It chooses the teacher's prompt and the screen. Null is a task that the caller's own function grades."""
    extra: dict[str, Any] | None = Field(default=None, examples=[None], exclude_if=lambda extra: extra is None)
    """As in a reward's item. With it the screen has the hint's own code or values graded."""

    @model_validator(mode="after")
    def _require_gold(self) -> Self:
        return _with_gold(self)


class HintItem(HintQuery):
    hint: StorableText = Field(examples=["A common multiple of coprime numbers is a multiple of their product."])


class AttemptQuery(HintQuery):
    attempt: StorableText = Field(max_length=MAX_ATTEMPT_CHARACTERS, examples=["333 + 199 = \\boxed{532}"])
    """A failed response, or its end. The hint aims at its mistake."""


class LookupRequest(BatchRequest[HintQuery]):
    generate: bool = True
    """Whether to ask the teacher, if the service has one, for the hints that are not stored."""


class ImportRequest(BatchRequest[HintItem]):
    origin: StorableText = Field(default="api", max_length=500, examples=["hints.jsonl"])
    """Where the hints come from, such as a file's name. It is stored with them."""


class StoredHint(JsonBody):
    problem_id: str
    question: str
    answer: str
    hint: str
    version: int
    """The version counts from 1 for each problem and answer. The highest is served."""
    origin: str
    """The file that it was imported from, or `teacher`."""
    teacher: str | None = None
    template: str | None = None
    created_at: str


class HintHistory(StoredHint):
    """The problem's newest hint, and all its versions."""

    versions: list[StoredHint]


class HintPage(JsonBody):
    hints: list[StoredHint]
    next: int | None
    """The `after` of the next page, or null on the last."""


class HintResult(JsonBody):
    problem_id: str = Field(examples=["38d46ad3618826cf660df542bcf13a3b"])
    hint: str | None = None
    status: HintStatus
    version: int | None = None
    reason: str | None = None
    """Why the status is `rejected` or `error`."""

    @classmethod
    def of(cls, stored: StoredHint, status: HintStatus) -> "HintResult":
        return cls(problem_id=stored.problem_id, hint=stored.hint, version=stored.version, status=status)


GRADER_FAILED = "the grader failed while screening the hint"
"""The screen's reason where it could not decide. The hint may be sound."""


class Screening(JsonBody):
    reason: str | None = Field(examples=["it states the answer, as 66"])
    """Why the hint would not be served, or null."""


class Screenings(Results[Screening]):
    version: str | None = None
    """The screen's version, which changes with its rules and limits. Results can be reused while it is the same."""
