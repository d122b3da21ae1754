"""Turns questions into token ids, and sampled ids into text."""

import os
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from hintrl.config.settings import PromptConfig
from hintrl.records.group import Hint
from hintrl.records.problem import Problem
from hintrl.rollout.detokenizer import Detokenizer
from hintrl_client import InputError
from hintrl_engine.sampler import Sample, Tokens

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

_MARK = "\ufdd0"  # a Unicode noncharacter, reserved for a program's internal use


def opens_thinking(prompt: str) -> bool:
    """Whether the response begins inside a thinking block. Some chat templates write `<think>` themselves."""
    return prompt.rstrip().endswith("<think>")


class PromptBuilder:
    def __init__(
        self,
        config: PromptConfig,
        tokenizer: "PreTrainedTokenizerBase",
        *,
        eos_ids: Iterable[int] = (),
        stop_tokens: Sequence[str] = (),
    ) -> None:
        self._config = config
        self.tokenizer = tokenizer
        self._backend = getattr(tokenizer, "backend_tokenizer", None)
        self._chat = config.chat and bool(tokenizer.chat_template)
        special = {token.content for token in tokenizer.added_tokens_decoder.values() if token.special}
        self._special = re.compile("|".join(map(re.escape, sorted(special, key=len, reverse=True))) or "(?!)")
        self._check_template_args()
        known = [self._end_of_turn(), tokenizer.eos_token_id, *eos_ids, *map(self._single_token, stop_tokens)]
        ends: list[int] = [token for token in known if token is not None]
        self.stop = frozenset(ends)
        """The tokens that end a response."""
        self._end = next(iter(ends), None)
        self._detokenize = Detokenizer(tokenizer)
        self._pieces: dict[int, str] = {}

    def of(self, problem: Problem, hint: Hint | None = None) -> Tokens:
        return self._encode_turn(self._turn_of(problem, hint))

    def encode(self, question: str, hint: str | None = None, *, is_prefix: bool = False) -> Tokens:
        return self._encode_turn(self._marked_turn(question, hint, is_prefix))

    def lengths(self, cases: Sequence[tuple[Problem, Hint | None]], *, exact_above: int = 0) -> list[int]:
        """The length of `of(problem, hint)` for each case, many times quicker.

        A result of at most `exact_above` may be an upper bound, which takes no tokenizing.
        """
        texts = self._render([self._turn_of(problem, hint) for problem, hint in cases])
        start = len(self._start())
        lengths = self._upper_bounds(texts)
        unsure = [text for text in texts if text not in lengths or start + lengths[text] > exact_above]
        lengths |= {text: len(self._tokens(text)) for text in unsure if _MARK in text}
        if plain := [text for text in unsure if _MARK not in text]:
            encoded = self.tokenizer(
                plain, add_special_tokens=False, split_special_tokens=False, return_attention_mask=False
            )
            lengths |= zip(plain, map(len, encoded["input_ids"]), strict=True)
        return [start + lengths[text] for text in texts]

    def definition(self) -> list[object]:
        """All that decides which tokens a text becomes, to be hashed."""
        tokenizer = self.tokenizer
        return [
            Path(__file__).read_bytes(),
            [version(name) for name in ("transformers", "tokenizers")],
            self._config.model_dump_json(),
            tokenizer.chat_template,
            tokenizer.special_tokens_map,
            self._backend.to_str() if self._backend else (type(tokenizer), sorted(tokenizer.get_vocab().items())),
            self.encode("?"),  # a template may write the date
            self._end,
        ]

    def response(self, solution: str, prompt: Tokens) -> Tokens:
        """A reference solution as the model would have written it after `prompt`, with the token that ends it."""
        if self._end is None:
            raise InputError("the model has no token that ends a response, so it cannot be trained on solutions")
        if self.opens_thinking(prompt):
            closed = "</think>" in solution
            solution = solution.removeprefix("<think>").lstrip() if closed else f"\n</think>\n\n{solution}"
        # Some tokenizers count the thinking tags as special, and here they are meant.
        parts = re.split("(</?think>)", solution if self._chat else f" {solution}")
        return (*self._tokens("".join(p if i % 2 else self._set_aside(p) for i, p in enumerate(parts))), self._end)

    def _tokens(self, marked: str) -> list[int]:
        """Encodes text in which `_set_aside` has marked the special tokens that are meant as text."""
        tokens = []
        for index, piece in enumerate(marked.split(_MARK)):
            text = bytes.fromhex(piece).decode() if index % 2 else piece
            tokens += self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=bool(index % 2))
        return tokens

    def _upper_bounds(self, texts: Sequence[str]) -> dict[str, int]:
        """The most tokens that each text can have, for those of which that is known without tokenizing them.

        Tokenizers split at special tokens, so the texts' common opening up to one is counted once. The rest has at
        most a token for each byte of its normalized form, and one for a leading space.
        """
        unmarked = [text for text in texts if _MARK not in text]
        if self._backend is None:
            return {}
        common = os.path.commonprefix(unmarked)  # noqa: RUF071 - these are texts, not paths
        cut = max((match.end() for match in self._special.finditer(common)), default=0)
        opening, normalizer = len(self._tokens(common[:cut])), self._backend.normalizer
        normalize = normalizer.normalize_str if normalizer else str
        return {text: opening + len(normalize(text[cut:]).encode()) + 1 for text in unmarked}

    def decode(self, tokens: Sequence[int]) -> str:
        """With special tokens, since some tokenizers count `</think>` among them."""
        return str(self.tokenizer.decode(list(tokens), clean_up_tokenization_spaces=False))

    def piece(self, token: int) -> str:
        """A token's text in the middle of a response. Decoded alone, it may lose its leading space."""
        if token not in self._pieces:
            self._pieces[token] = self.decode([token, token])[len(self.decode([token])) :]
        return self._pieces[token]

    def completion(self, sample: Sample) -> str:
        return self._detokenize(sample.tokens[:-1] if sample.finish_reason == "stop" else sample.tokens)

    def opens_thinking(self, prompt: Tokens) -> bool:
        return opens_thinking(self.decode(prompt[-8:]))

    def _set_aside(self, text: str) -> str:
        """A special token that a question spells out must not end the turn. Mark it to be encoded as text."""
        return self._special.sub(lambda m: _MARK + m[0].encode().hex() + _MARK, text.replace(_MARK, "\ufffd"))

    def _encode_turn(self, turn: str) -> Tokens:
        (text,) = self._render([turn])
        return (*self._start(), *self._tokens(text))

    def _turn_of(self, problem: Problem, hint: Hint | None) -> str:
        question = problem.question + (self._config.choice if problem.kind == "choice" else "")
        return self._marked_turn(question, hint.text if hint else None, bool(hint and hint.is_prefix))

    def _marked_turn(self, question: str, hint: str | None, is_prefix: bool) -> str:
        return self._user_turn(self._set_aside(question), None if hint is None else self._set_aside(hint), is_prefix)

    def _user_turn(self, question: str, hint: str | None, is_prefix: bool = False) -> str:
        # Not str.format, which would trip over the braces of LaTeX.
        template = self._config.plain if hint is None else self._config.prefixed if is_prefix else self._config.hinted
        return re.sub(r"\{(question|hint|prefix)\}", lambda m: question if m[1] == "question" else hint or "", template)

    def _render(self, user_turns: Sequence[str]) -> list[str]:
        """The whole prompt around each turn."""
        system = self._config.system
        examples = [(self._user_turn(e.question, e.hint), e.response) for e in self._config.examples]
        if not self._chat:
            # Each worked answer ends as the model's own should.
            end = self.tokenizer.eos_token or ""
            shown = [f"Problem: {question}\nSolution: {response}{end}" for question, response in examples]
            opening = [system, *shown] if system else shown
            return ["\n\n".join([*opening, f"Problem: {turn}\nSolution:"]) for turn in user_turns]
        messages = [("system", system)] if system else []
        for question, response in examples:
            messages += [("user", question), ("assistant", response)]
        return self._apply_template([[*messages, ("user", turn)] for turn in user_turns], add_generation_prompt=True)

    def _apply_template(self, chats: Sequence[Sequence[tuple[str, str]]], *, add_generation_prompt: bool) -> list[str]:
        try:
            texts = self.tokenizer.apply_chat_template(
                [[{"role": role, "content": content} for role, content in chat] for chat in chats],
                tokenize=False,
                add_generation_prompt=add_generation_prompt,
                **self._config.template_args,
            )
        except jinja2.TemplateError as error:
            raise InputError(
                f"the model's chat template refuses the prompt: {error}. "
                "If it takes no system message, set prompt.system = '' and put the instruction in prompt.plain."
            ) from error
        return [str(text) for text in texts]

    def _start(self) -> list[int]:
        """BOS, if the tokenizer wants one and no chat template is there to write it."""
        bos = self.tokenizer.bos_token_id
        return [bos] if not self._chat and bos is not None and self.tokenizer.encode("a")[0] == bos else []

    def _end_of_turn(self) -> int | None:
        """The token with which the template closes a reply. A base model's EOS is often another one."""
        if not self._chat:
            return None
        (text,) = self._apply_template([[("user", "?"), ("assistant", _MARK)]], add_generation_prompt=False)
        closing = self._special.match(text.partition(_MARK)[2].lstrip())
        return self._single_token(closing[0]) if closing else None

    def _single_token(self, text: str) -> int:
        tokens = self.tokenizer.encode(text, add_special_tokens=False)
        if len(tokens) != 1:
            raise InputError(f"rollout.stop_tokens: {text!r} is {len(tokens)} tokens for this model, not one")
        return int(tokens[0])

    def _check_template_args(self) -> None:
        template = str(self.tokenizer.chat_template) if self._chat else ""
        for name in self._config.template_args:
            if not re.search(rf"\b{re.escape(name)}\b", template):
                raise InputError(f"prompt.template_args.{name} would do nothing: no chat template here reads it")
