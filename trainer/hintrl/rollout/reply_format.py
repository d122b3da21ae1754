"""Finds out from a chat template how the model writes a reply: what opens it, what ends its thinking, what ends it."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass

from hintrl.rollout.chat_template import Chat, ChatTemplate, TemplateRefusal, message, placeholder
from hintrl_client.conversation import THINKING, opens_thinking

_QUESTION, _THOUGHT, _ANSWER, _NEXT = map(placeholder, range(4))
_THINK, _END_THINK = "<think>", "</think>"


@dataclass(frozen=True)
class ReplyFormat:
    """The texts that follow a prompt, around a reply's thought and answer. The defaults are those of plain text."""

    header: str = " "
    """What precedes an answer that has no thought."""
    thought_header: str = f" {_THINK}"
    separator: str = _END_THINK
    """What stands between a thought and the answer."""
    native: bool = False
    """Whether the template itself lays a thought out so, with its own white space."""
    ending: str = ""
    """What follows the answer, up to and with `stop`."""
    stop: str | None = None
    """The token that ends the reply, if the template has one."""
    thought_closers: frozenset[str] = frozenset()
    """The tokens that the model writes between its thought and its answer. Stopping at one would cut the reply."""

    @classmethod
    def of(cls, template: ChatTemplate) -> "ReplyFormat":
        def after_question(*later: dict[str, str], prompting: bool = False) -> str:
            chat: Chat = [message("user", _QUESTION), *later]
            return template.render([chat], add_generation_prompt=prompting)[0].rpartition(_QUESTION)[2]

        prompt, answer = after_question(prompting=True), message("assistant", _ANSWER)
        before, _, closing = after_question(answer).partition(_ANSWER)
        reasoned = continued = ""
        with suppress(TemplateRefusal):
            reasoned = after_question(answer | {"reasoning_content": _THOUGHT, "thinking": _THOUGHT})
        with suppress(TemplateRefusal):
            continued = after_question(answer, message("user", _NEXT), prompting=True)
        before_thought, thought, separator = reasoned.partition(_ANSWER)[0].partition(_THOUGHT)

        added = _added_tokens(template)
        closers = frozenset(added.findall(separator))
        ending, stop = _ending(closing, continued.partition(_ANSWER)[2].partition(_NEXT)[0], added, closers)
        opened, native = opens_thinking(prompt), bool(thought) and before_thought.startswith(prompt)
        if native:
            thought_header = before_thought.removeprefix(prompt)
        else:
            thought_header, separator = "", THINKING.get(opened, _END_THINK)
        if before.startswith(prompt):
            header = before.removeprefix(prompt)
        elif opened:
            header = thought_header + separator if native else f"\n{separator}\n\n"
        else:
            header = ""
        if not (native or opened):
            thought_header = header + _THINK
        return cls(header, thought_header, separator, native, ending, stop, closers)

    def split(self, reply: str) -> tuple[str | None, str]:
        """Returns the thought, if any, and the answer of a reply in this format or with `<think>` tags."""
        reply = reply.removesuffix(self.ending.removesuffix(self.stop or ""))
        for opener, closer in ((self.thought_header.strip(), self.separator.strip()), (_THINK, _END_THINK)):
            if closer and closer in reply:
                thought, _, answer = reply.partition(closer)
                return thought.lstrip().removeprefix(opener).replace(_THINK, "", 1), answer
        return None, reply.lstrip().removeprefix(self.header.strip())

    def lay_out(self, solution: str) -> list[str]:
        """Returns the reply that gives a solution, as this format's texts in turn with the solution's own."""
        thought, answer = self.split(solution)
        if thought is None:
            return [self.header, answer, self.ending]
        if self.native:
            thought, answer = thought.strip(), answer.lstrip()
        elif not self.thought_header:
            thought = thought.lstrip()
        return [self.thought_header, thought, self.separator, answer, self.ending]


def _added_tokens(template: ChatTemplate) -> re.Pattern[str]:
    """Matches the added tokens, special or not: some tokenizers do not count the end of a turn as special."""
    tokens = [token.content for token in template.tokenizer.added_tokens_decoder.values() if token.content.strip()]
    return re.compile("|".join(map(re.escape, sorted(tokens, key=len, reverse=True))) or "(?!)")


def _ending(last: str, earlier: str, added: re.Pattern[str], closers: frozenset[str]) -> tuple[str, str | None]:
    """Returns a reply's ending and its stop token, from what follows a conversation's last reply and an earlier one.

    The stop is the last token that follows both: what follows only the last one, such as Phi's EOS, ends the document.
    If they share none it is the last reply's first, as gpt-oss's is. GLM has only the token that opens the next turn.
    """
    text = last if last.strip() else earlier
    shared = len(os.path.commonprefix([last, earlier]))  # noqa: RUF071 - these are texts, not paths
    tokens: list[re.Match[str]] = []
    for token in added.finditer(text):
        if tokens and added.split(text[token.end() :])[0].strip():  # a role follows, so it opens a turn
            break
        tokens.append(token)
    usable = [token for token in tokens if token[0] not in closers] or tokens
    if not usable:
        return last.rstrip(), None
    stop = next((token for token in reversed(usable) if token.end() <= shared), usable[0])
    return text[: stop.end()], stop[0]
