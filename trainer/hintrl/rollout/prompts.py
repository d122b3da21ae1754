"""Turns questions into token ids, and sampled ids into text."""

import datetime
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

from hintrl.config.prompt_settings import PromptConfig
from hintrl.records.group import Hint
from hintrl.records.problem import Problem, Turn
from hintrl.rollout.chat_template import ChatTemplate, TemplateRefusal, message
from hintrl.rollout.conversation import conversation
from hintrl.rollout.detokenizer import Detokenizer
from hintrl.rollout.reply_format import ReplyFormat
from hintrl.rollout.template_checks import PLAIN_ADVICE, check_earlier_turns, check_settings, unread_argument
from hintrl_client import InputError
from hintrl_client.conversation import OPENER_TOKENS, opens_thinking
from hintrl_engine.model_source import NameOrSource
from hintrl_engine.sampler import Sample, Tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

log = logging.getLogger(__name__)

_MARK = "\ufdd0"  # a Unicode noncharacter, reserved for a program's internal use
_SOURCES = ("prompts", "conversation", "chat_template", "reply_format", "template_checks")


class PromptBuilder:
    def __init__(
        self,
        config: PromptConfig,
        tokenizer: "PreTrainedTokenizerBase",
        *,
        eos_ids: Iterable[int] = (),
        stop_tokens: Sequence[str] = (),
        resuming: bool = False,
    ) -> None:
        """Refuses settings that the template would not honour. A run that is `resuming` cannot change them, and is
        only warned."""
        self._config = config
        self.tokenizer = tokenizer
        self._backend = getattr(tokenizer, "backend_tokenizer", None)
        date = config.date or datetime.date.today()
        chat = config.chat and tokenizer.chat_template
        self.template = ChatTemplate(tokenizer, config.template_args, date) if chat else None
        self.date = date if self.template and self.template.writes_date else None
        """The date in the prompts, if the template writes one."""
        special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self._special = re.compile("|".join(map(re.escape, sorted(special, key=len, reverse=True))) or "(?!)")
        self._checked_roles: set[tuple[str, ...]] = {()}
        for fault in self._faults():
            if not resuming:
                raise InputError(fault)
            log.warning("%s (The run goes on as it began.)", fault)
        self.reply_format = self._reply_format()
        stop_ids = self._stop_ids(eos_ids, stop_tokens)
        self.stop = frozenset(stop_ids)
        """The tokens that end a response."""
        self._stop_id = next(iter(stop_ids), None)
        self._detokenize = Detokenizer(tokenizer)
        self._pieces: dict[int, str] = {}

    def build(self, problem: Problem, hint: Hint | None = None) -> Tokens:
        """Returns the problem's prompt: the plain one, or the one with `hint` in it."""
        (text,) = self._render([(problem, hint)])
        return (*self._bos(), *self._tokenize(text))

    def encode(self, question: str, hint: str | None = None, *, is_prefix: bool = False) -> Tokens:
        """Returns the prompt that a maths problem with this question has."""
        return self.build(Problem(question, answer="?"), None if hint is None else Hint(hint, is_prefix=is_prefix))

    def lengths(self, cases: Sequence[tuple[Problem, Hint | None]], *, exact_above: int = 0) -> list[int]:
        """Returns the length of each case's prompt, many times faster than building the prompts.

        A result of at most `exact_above` may be an upper bound, which takes no tokenizing.
        """
        texts = self._render(cases)
        start = len(self._bos())
        lengths = self._upper_bounds(texts)
        unsure = [text for text in texts if text not in lengths or start + lengths[text] > exact_above]
        lengths |= {text: len(self._tokenize(text)) for text in unsure if _MARK in text}
        if plain := [text for text in unsure if _MARK not in text]:
            encoded = self.tokenizer(
                plain, add_special_tokens=False, split_special_tokens=False, return_attention_mask=False
            )
            lengths |= zip(plain, map(len, encoded["input_ids"]), strict=True)
        return [start + lengths[text] for text in texts]

    def definition(self) -> list[object]:
        """Returns everything that decides which tokens a text becomes, to be hashed."""
        tokenizer = self.tokenizer
        return [
            [Path(__file__).with_stem(name).read_bytes() for name in _SOURCES],
            [version(name) for name in ("transformers", "tokenizers")],
            self._config.model_dump_json(exclude={"date"}),
            [self._config.system_for(kind, has_answer=False) for kind in ("code", "math")],
            tokenizer.chat_template,
            tokenizer.special_tokens_map,
            self._backend.to_str() if self._backend else (type(tokenizer), sorted(tokenizer.get_vocab().items())),
            self.date,
            self._stop_id,
        ]

    def response(self, solution: str, prompt: Tokens) -> Tokens:
        """Encodes a reference solution as the model would have written it after `prompt`, with a stop token."""
        if self._stop_id is None:
            raise InputError("the model has no token that ends a response, so it cannot be trained on solutions")
        parts = self.reply_format.lay_out(solution)
        parts[1::2] = map(self._escape_reply, parts[1::2])
        # Encoded alone, the reply would gain a leading space from some tokenizers.
        opening = self.decode(prompt[-8:])
        start, tokens = self._tokenize(opening), self._tokenize(opening + "".join(parts))
        tokens = tokens[len(start) :] if tokens[: len(start)] == start else self._tokenize("".join(parts))
        if self.reply_format.stop is None:
            return (*tokens, self._stop_id)
        while len(tokens) > 1 and tokens[-2] in self.stop:  # sampling would end at the first of several
            tokens.pop()
        return tuple(tokens)

    def _tokenize(self, marked: str) -> list[int]:
        """Encodes text in which `_escape_special` has marked the special tokens that are meant as text."""
        tokens = []
        for index, piece in enumerate(marked.split(_MARK)):
            is_escaped = index % 2 == 1
            text = bytes.fromhex(piece).decode() if is_escaped else piece
            tokens += self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=is_escaped)
        return tokens

    def _upper_bounds(self, texts: Sequence[str]) -> dict[str, int]:
        """Returns the most tokens that each text can have, where that is known without tokenizing it.

        Tokenizers split at special tokens, so the texts' common opening up to one is counted once. The rest has at
        most a token for each byte of its normalized form, and one for a leading space.
        """
        unmarked = [text for text in texts if _MARK not in text]
        if self._backend is None:
            return {}
        common = os.path.commonprefix(unmarked)  # noqa: RUF071 - these are texts, not paths
        cut = max((match.end() for match in self._special.finditer(common)), default=0)
        opening, normalizer = len(self._tokenize(common[:cut])), self._backend.normalizer
        normalize = normalizer.normalize_str if normalizer else str
        return {text: opening + len(normalize(text[cut:]).encode()) + 1 for text in unmarked}

    def decode(self, tokens: Sequence[int]) -> str:
        """Decodes with special tokens, since some tokenizers count `</think>` among them."""
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def piece(self, token: int) -> str:
        """Returns a token's text in the middle of a response. Decoded alone, it may lose its leading space."""
        if token not in self._pieces:
            self._pieces[token] = self.decode([token, token])[len(self.decode([token])) :]
        return self._pieces[token]

    def completion(self, sample: Sample) -> str:
        return self._detokenize(sample.tokens[:-1] if sample.finish_reason == "stop" else sample.tokens)

    def opens_thinking(self, prompt: Tokens) -> str:
        """Returns the marker with which the prompt has opened the response's thinking, or "" if it has not."""
        return opens_thinking(self.decode(prompt[-OPENER_TOKENS:]))

    def _escape_special(self, text: str) -> str:
        """Marks the special tokens that a text spells out, so that they are encoded as text and cannot end the turn."""
        return self._special.sub(lambda m: _MARK + m[0].encode().hex() + _MARK, text.replace(_MARK, "\ufffd"))

    def _escape_reply(self, text: str) -> str:
        """Escapes all but the thinking tags, which some tokenizers count as special, and which a reply means."""
        parts = re.split("(</?think>)", text)
        parts[::2] = map(self._escape_special, parts[::2])
        return "".join(parts)

    def _turns(self, problem: Problem, hint: Hint | None) -> list[Turn]:
        """Returns the prompt's turns, with the data's texts escaped. Those of the settings are the user's own."""
        earlier = tuple(
            Turn(role, self._escape_reply(text) if role == "assistant" else self._escape_special(text))
            for role, text in problem.earlier_turns
        )
        escaped = Problem(self._escape_special(problem.question), problem.answer, problem.kind, earlier_turns=earlier)
        return conversation(self._config, escaped, hint and replace(hint, text=self._escape_special(hint.text)))

    def _render(self, cases: Sequence[tuple[Problem, Hint | None]]) -> list[str]:
        """Returns the text of each case's prompt."""
        chats = [self._turns(problem, hint) for problem, hint in cases]
        if self.template is None:
            return list(map(self._plain_text, chats))
        for problem, _ in cases:
            self._check_earlier_turns(self.template, problem)
        try:
            return self.template.render([[message(*turn) for turn in chat] for chat in chats])
        except TemplateRefusal as error:
            if len(cases) > 1:  # one by one, to name the problem
                return [text for case in cases for text in self._render([case])]
            source = cases[0][0].source
            raise InputError(f"the model's chat template refuses {source}: {error}. {PLAIN_ADVICE}") from error

    def _plain_text(self, turns: Sequence[Turn]) -> str:
        end = self.tokenizer.eos_token or ""  # each earlier answer ends as the model's own should
        frames = {"system": ("\n\n", ""), "user": ("\n\nProblem: ", ""), "assistant": ("\nSolution: ", end)}
        text = "".join(content.join(frames[role]) for role, content in turns)
        return text.removeprefix("\n").removeprefix("\n") + "\nSolution:"

    def _bos(self) -> list[int]:
        """Returns BOS, if the tokenizer wants one and no chat template is there to write it."""
        bos = self.tokenizer.bos_token_id
        return [bos] if not self.template and bos is not None and self.tokenizer.encode("a")[0] == bos else []

    def _reply_format(self) -> ReplyFormat:
        try:
            found = ReplyFormat.of(self.template) if self.template else ReplyFormat()
        except TemplateRefusal as error:
            raise InputError(f"the model's chat template refuses a reply: {error}. {PLAIN_ADVICE}") from error
        if found.stop in found.thought_closers:
            raise InputError(
                f"the model's chat template ends both its thinking and its reply with {found.stop}, "
                f"so no token tells that a response is over. {PLAIN_ADVICE}"
            )
        return found

    def _stop_ids(self, eos_ids: Iterable[int], stop_tokens: Sequence[str]) -> list[int]:
        """Returns the tokens that end a response, the template's first: a base model's EOS is often another one."""
        found, added = self.reply_format, self.tokenizer.get_added_vocab()
        closers = {added[token]: token for token in found.thought_closers}
        declared = [token for token in (self.tokenizer.eos_token_id, *eos_ids) if token is not None]
        for token in closers.keys() & declared:
            log.warning("the model's EOS %s also closes its thinking, so it does not end a response", closers[token])
        given = list(map(self._single_token, stop_tokens))
        if cutting := sorted(closers.keys() & given):
            raise InputError(
                f"rollout.stop_tokens: {closers[cutting[0]]} closes the model's thinking, "
                "so a response would end before its answer. Leave it out."
            )
        if found.ending and not (found.stop or given):
            log.warning(
                "the chat template ends a reply with %r, which is no token of its own, so only EOS ends a response. "
                "rollout.stop_tokens adds others.",
                found.ending,
            )
        own = [added[found.stop]] if found.stop else []
        return [*own, *(token for token in declared if token not in closers), *given]

    def _single_token(self, text: str) -> int:
        tokens = self.tokenizer.encode(text, add_special_tokens=False)
        if len(tokens) != 1:
            raise InputError(f"rollout.stop_tokens: {text!r} is {len(tokens)} tokens for this model, not one")
        return int(tokens[0])

    def _faults(self) -> Iterator[str]:
        """Yields what the prompts would not honour of the settings."""
        if self.template:
            yield from check_settings(self.template, self._config)
        else:
            yield from map(unread_argument, self._config.template_args)

    def _check_earlier_turns(self, template: ChatTemplate, problem: Problem) -> None:
        if (roles := tuple(turn.role for turn in problem.earlier_turns)) not in self._checked_roles:
            check_earlier_turns(template, self._config, problem)
            self._checked_roles.add(roles)


def load_prompts(
    model: NameOrSource, config: PromptConfig, stop_tokens: Sequence[str] = (), *, resuming: bool = False
) -> tuple[PromptBuilder, int | None]:
    """Returns the model's prompt builder, and the length of its context if it has one. It imports transformers."""
    from hintrl_engine.model.loading import load_causal_config
    from hintrl_engine.model_files import declared_eos, load_tokenizer

    architecture = load_causal_config(model)
    eos_ids = declared_eos(model, architecture)
    prompts = PromptBuilder(config, load_tokenizer(model), eos_ids=eos_ids, stop_tokens=stop_tokens, resuming=resuming)
    return prompts, getattr(architecture.get_text_config(), "max_position_embeddings", None)
