"""The parts of a reply of vLLM's /v1/completions that make a sample.

vLLM also sends each token's text, its offset and a dict of candidates, about 75 bytes a token in all. msgspec skips
the fields that are not declared here, which makes it ten times as fast as `json` and over twice as fast as pydantic.
"""

from collections.abc import Sequence

from msgspec import DecodeError, Struct
from msgspec.json import decode

from hintrl_engine.sampler import Draft


class _Logprobs(Struct):
    token_logprobs: list[float | None]


class _Span(Struct):
    version: str


class Choice(Struct):
    index: int
    token_ids: list[int] | None = None
    logprobs: _Logprobs | None = None
    finish_reason: str | None = None
    weight_versions: list[_Span] | None = None


class _Reply(Struct):
    choices: list[Choice]


def parse_choices(body: bytes) -> list[Choice]:
    """Returns the choices in the order of their seeds. Raises msgspec's DecodeError for any other body."""
    return sorted(decode(body, type=_Reply).choices, key=lambda choice: choice.index)


class StreamedChoices:
    """Puts a streamed reply's events together, in the caller's drafts."""

    def __init__(self, drafts: Sequence[Draft]) -> None:
        self._drafts, self._rest = drafts, b""
        self.choices = [Choice(index, each.tokens, _Logprobs([])) for index, each in enumerate(drafts)]

    def add(self, data: bytes) -> None:
        *lines, self._rest = (self._rest + data).split(b"\n")  # not as text, in which U+2028 would end a line too
        for line in lines:
            if line.startswith(b'data: {"error"'):
                raise DecodeError(line[:300].decode(errors="replace"))
            if line.startswith(b"data: {"):
                self._add_event(line.removeprefix(b"data: "))

    def _add_event(self, event: bytes) -> None:
        for part in parse_choices(event):
            choice, draft = self.choices[part.index], self._drafts[part.index]
            choice.finish_reason, choice.weight_versions = part.finish_reason, part.weight_versions
            draft.tokens += part.token_ids or ()
            if choice.logprobs and part.logprobs:
                choice.logprobs.token_logprobs += part.logprobs.token_logprobs
                draft.logprobs += (logprob for logprob in part.logprobs.token_logprobs if logprob is not None)
