"""Turns questions into token ids, and sampled ids into text."""

import os
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING

import jinja2

from hintrl.config.prompt_settings import PromptConfig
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
        candidates = [self._end_of_turn(), tokenizer.eos_token_id, *eos_ids, *map(self._single_token, stop_tokens)]
        stop_ids: list[int] = [token for token in candidates if token is not None]
        self.stop = frozenset(stop_ids)
        """The tokens that end a response."""
        self._stop_id = next(iter(stop_ids), None)
        self._detokenize = Detokenizer(tokenizer)
        self._pieces: dict[int, str] = {}

    def build(self, problem: Problem, hint: Hint | None = None) -> Tokens:
        """Returns the problem's prompt: the plain one, or the one with `hint` in it."""
        (text,) = self._render([self._problem_turn(problem, hint)])
        return (*self._bos(), *self._tokenize(text))

    def encode(self, question: str, hint: str | None = None, *, is_prefix: bool = False) -> Tokens:
        return self.build(Problem(question, answer=""), None if hint is None else Hint(hint, is_prefix=is_prefix))

    def lengths(self, cases: Sequence[tuple[Problem, Hint | None]], *, exact_above: int = 0) -> list[int]:
        """Returns the length of each case's prompt, many times faster than building the prompts.

        A result of at most `exact_above` may be an upper bound, which takes no tokenizing.
        """
        texts = self._render([self._problem_turn(problem, hint) for problem, hint in cases])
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
            Path(__file__).read_bytes(),
            [version(name) for name in ("transformers", "tokenizers")],
            self._config.model_dump_json(),
            tokenizer.chat_template,
            tokenizer.special_tokens_map,
            self._backend.to_str() if self._backend else (type(tokenizer), sorted(tokenizer.get_vocab().items())),
            self.encode("?"),  # a template may write the date
            self._stop_id,
        ]

    def response(self, solution: str, prompt: Tokens) -> Tokens:
        """Encodes a reference solution as the model would have written it after `prompt`, with a stop token."""
        if self._stop_id is None:
            raise InputError("the model has no token that ends a response, so it cannot be trained on solutions")
        if self.opens_thinking(prompt):
            closed = "</think>" in solution
            solution = solution.removeprefix("<think>").lstrip() if closed else f"\n</think>\n\n{solution}"
        # Some tokenizers count the thinking tags as special, and here they are meant.
        parts = re.split("(</?think>)", solution if self._chat else f" {solution}")
        parts[::2] = map(self._escape_special, parts[::2])
        return (*self._tokenize("".join(parts)), self._stop_id)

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

    def opens_thinking(self, prompt: Tokens) -> bool:
        return opens_thinking(self.decode(prompt[-8:]))

    def _escape_special(self, text: str) -> str:
        """Marks the special tokens that a text spells out, so that they are encoded as text and cannot end the turn."""
        return self._special.sub(lambda m: _MARK + m[0].encode().hex() + _MARK, text.replace(_MARK, "\ufffd"))

    def _problem_turn(self, problem: Problem, hint: Hint | None) -> str:
        question = self._escape_special(problem.question + (self._config.choice if problem.kind == "choice" else ""))
        if hint is None:
            return self._user_turn(question, None)
        return self._user_turn(question, self._escape_special(hint.text), hint.is_prefix)

    def _user_turn(self, question: str, hint: str | None, is_prefix: bool = False) -> str:
        # Not str.format, which would trip over the braces of LaTeX.
        template = self._config.plain if hint is None else self._config.prefixed if is_prefix else self._config.hinted
        return re.sub(r"\{(question|hint|prefix)\}", lambda m: question if m[1] == "question" else hint or "", template)

    def _render(self, user_turns: Sequence[str]) -> list[str]:
        """Returns the text of the whole prompt around each user turn."""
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

    def _bos(self) -> list[int]:
        """Returns BOS, if the tokenizer wants one and no chat template is there to write it."""
        bos = self.tokenizer.bos_token_id
        return [bos] if not self._chat and bos is not None and self.tokenizer.encode("a")[0] == bos else []

    def _end_of_turn(self) -> int | None:
        """Returns the token with which the template closes a reply. A base model's EOS is often another one."""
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


def load_prompts(model: str, config: PromptConfig, stop_tokens: Sequence[str] = ()) -> tuple[PromptBuilder, int | None]:
    """Returns the model's prompt builder, and the length of its context if it has one. It imports transformers."""
    from hintrl_engine.model.loading import load_causal_config
    from hintrl_engine.model_files import declared_eos, load_tokenizer

    architecture = load_causal_config(model)
    eos_ids = declared_eos(model, architecture)
    prompts = PromptBuilder(config, load_tokenizer(model), eos_ids=eos_ids, stop_tokens=stop_tokens)
    return prompts, getattr(architecture.get_text_config(), "max_position_embeddings", None)
