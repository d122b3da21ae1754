"""The parts of a reply of vLLM's /v1/completions that make a sample.

vLLM also sends each token's text, its offset and a dict of candidates, about 75 bytes a token in all. Parsing into
these models builds no Python object for any of that.
"""

from pydantic import BaseModel


class _Logprobs(BaseModel):
    token_logprobs: list[float | None] = []


class _Span(BaseModel):
    version: str


class Choice(BaseModel):
    index: int
    token_ids: list[int] | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    weight_versions: list[_Span] | None = None


class _Reply(BaseModel):
    choices: list[Choice]


def parse_choices(body: bytes) -> list[Choice]:
    """Returns the choices in the order of their seeds. Raises pydantic's ValidationError for any other body."""
    return sorted(_Reply.model_validate_json(body).choices, key=lambda choice: choice.index)
