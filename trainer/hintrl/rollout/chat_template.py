"""Renders conversations with a model's chat template, on a fixed date."""

import datetime
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jinja2

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

Chat = Sequence[Mapping[str, str]]


class TemplateRefusal(Exception):
    """The chat template raised an error on a conversation."""


def message(role: str, content: str, **fields: str) -> dict[str, str]:
    return {"role": role, "content": content, **fields}


def placeholder(name: object) -> str:
    """Returns a text to look for in a template's output. No template has it, trims it or escapes it."""
    return f"Placeholder{name}x"


@dataclass(frozen=True)
class ChatTemplate:
    tokenizer: "PreTrainedTokenizerBase"
    arguments: Mapping[str, Any]
    date: datetime.date
    """The template's clock stands at the start of this day."""

    @property
    def writes_date(self) -> bool:
        return "strftime_now" in str(self.tokenizer.chat_template)

    def render(self, chats: Sequence[Chat], *, add_generation_prompt: bool = True) -> list[str]:
        try:
            texts = self.tokenizer.apply_chat_template(
                [[dict(turn) for turn in chat] for chat in chats],
                chat_template=self._source,
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                **self.arguments,
            )
        except (jinja2.TemplateError, TypeError, ValueError) as error:
            raise TemplateRefusal(str(error)) from error
        return [str(text) for text in texts]

    def reads(self, name: str) -> bool:
        """Whether the argument's value makes a difference. Being named in the template does not show that."""
        if name not in str(self.tokenizer.chat_template):
            return False
        others = {key: value for key, value in self.arguments.items() if key != name}
        if self._samples != replace(self, arguments=others)._samples:
            return True
        return not all(self.renders_alike({name: value}) for value in (True, False, placeholder(0)))

    def renders_alike(self, changes: Mapping[str, Any]) -> bool:
        """Whether the template gives the same prompts when some arguments are changed."""
        return self._samples == replace(self, arguments={**self.arguments, **changes})._samples

    @cached_property
    def _source(self) -> str:
        """The template, after a macro that takes the place of transformers' `strftime_now`, which reads the clock."""
        source = self.tokenizer.get_chat_template(tools=self.arguments.get("tools"))
        if not self.writes_date:
            return source
        directives = sorted(set(re.findall(r"%-?[A-Za-z]", source)))
        filters = "".join(f" | replace('{code}', {json.dumps(self.date.strftime(code))})" for code in directives)
        return "{% macro strftime_now(format) %}{{ format" + filters + " }}{% endmacro %}" + source

    @cached_property
    def _samples(self) -> list[list[str] | None]:
        """How conversations of several shapes are rendered, with None for each that is refused."""
        system, question = message("system", "S"), message("user", "Q")
        reply = message("assistant", "<think>T</think>A")
        reasoned = message("assistant", "A", reasoning_content="T", thinking="T")
        chats = [[question], [system, question], [question, reply, question], [question, reasoned, question]]
        rendered: list[list[str] | None] = [None] * len(chats)
        for index, chat in enumerate(chats):
            with suppress(TemplateRefusal):
                rendered[index] = self.render([chat])
        return rendered
