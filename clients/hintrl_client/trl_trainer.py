"""HINT in TRL 1.20. It needs the `trl` extra.

It builds on three private methods of GRPOTrainer, which is why other versions are refused.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle, islice
from statistics import fmean
from typing import Any

import trl
from accelerate.utils import gather_object
from trl.trainer.grpo_trainer import GRPOTrainer

from hintrl_client.conversation import OPENER_TOKENS, opens_thinking, transcript
from hintrl_client.errors import InputError
from hintrl_client.hints import HintClient
from hintrl_client.reward_function import grade_items, reward_item, rewards_of
from hintrl_client.trl_reward import TrlReward
from hintrl_client.wire import RewardItem

SUPPORTED_TRL = "1.20."

_ROWS_COMPARED = 1000

Example = dict[str, Any]


def _user_turn(example: Example) -> str:
    prompt = example["prompt"]
    if isinstance(prompt, str):
        return prompt
    turn = next((message["content"] for message in prompt[::-1] if message["role"] == "user"), None)
    if not isinstance(turn, str):
        raise InputError("a prompt must be text, or messages with a user's turn of text")
    return turn


def _question(example: Example) -> str:
    return example.get("question") or _user_turn(example)


def _earlier_turns(example: Example) -> list[tuple[str, str]]:
    if isinstance(prompt := example["prompt"], str):
        return []
    last = max((index for index, message in enumerate(prompt) if message["role"] == "user"), default=0)
    return [(message["role"], message["content"]) for message in prompt[:last]]


def _with_hint(example: Example, hint: str, template: str) -> Any:
    """Returns the prompt with the template in place of the question in the last user turn, or of that whole turn."""
    turn, prompt = _user_turn(example), example["prompt"]
    before, question, after = turn.rpartition(_question(example)) if _question(example) in turn else ("", turn, "")
    hinted = before + re.sub(r"\{(question|hint)\}", lambda m: hint if m[1] == "hint" else question, template) + after
    if isinstance(prompt, str):
        return hinted
    last = max(index for index, message in enumerate(prompt) if message["role"] == "user")
    return [message | {"content": hinted} if index == last else message for index, message in enumerate(prompt)]


@dataclass
class _AccuracyReward(TrlReward):
    """Decodes the completions itself. TRL's texts lack the special tokens that mark some models' thinking."""

    tokenizer: Any = field(default=None, repr=False)
    openers: Sequence[str] = ()
    """For each of this process's rows, the marker with which its prompt opened the thinking."""

    def __call__(
        self, completions: Sequence[Any], completion_ids: Sequence[Sequence[int]] | None = None, **columns: Any
    ) -> list[float | None]:
        items = self.decoded_items(self.openers, completion_ids or [], columns)
        return rewards_of(items, grade_items(items, self.url, self.api_key))

    def decoded_items(
        self, openers: Sequence[str], completions: Sequence[Sequence[int]], columns: dict[str, Any]
    ) -> list[RewardItem]:
        texts = self.tokenizer.batch_decode([ids[:-1] for ids in completions], clean_up_tokenization_spaces=False)
        return self.items(list(map("".join, zip(openers, texts, strict=True))), completions, columns)


class HintGRPOTrainer(GRPOTrainer):
    """Samples an all-wrong group again with its hint, and hands TRL the new responses with the plain prompt.

    The data set needs `prompt` and what its kind's grader reads, and may have `question`, `hint` and `kind`.
    `reward_funcs` are added to the reward service's, which alone decides whether a group is all wrong. Evaluation gets
    no hints.
    """

    model: Any
    train_dataset: Any

    def __init__(
        self,
        model: Any,
        reward_funcs: Any = None,
        *arguments: Any,
        reward_url: str | None = None,
        hints_url: str | None = None,
        api_key: str | None = None,
        hinted: str = "{question}\nHint: {hint}",
        kind: str = "math",
        **options: Any,
    ) -> None:
        if not trl.__version__.startswith(SUPPORTED_TRL):
            raise InputError(f"HintGRPOTrainer supports TRL {SUPPORTED_TRL}x, and this is {trl.__version__}")
        if "{question}" not in hinted or "{hint}" not in hinted:
            raise InputError("`hinted` must contain {question} and {hint}")
        for name in ("tools", "rollout_func", "environment_factory"):
            if options.get(name):
                raise InputError(f"HintGRPOTrainer samples a single turn itself, and takes no {name}")
        self._accuracy_reward, self._hint_template = _AccuracyReward(reward_url, api_key, kind=kind), hinted
        self._hints = HintClient(hints_url, api_key=api_key, retry_for=300) if hints_url else None
        others = reward_funcs if isinstance(reward_funcs, list) else [reward_funcs] if reward_funcs else []
        super().__init__(model, [self._accuracy_reward, *others], *arguments, **options)
        self._accuracy_reward.stop_ids, self._accuracy_reward.tokenizer = set(self.eos_token_ids), self._tokenizer
        self._examples: list[Example] = []
        rows = islice(self.train_dataset or (), _ROWS_COMPARED)
        self._turns_differ = len({repr(_earlier_turns(row)) for row in rows}) > 1
        """Turns that every row has before its question are an instruction, and no part of a problem."""

    def _generate_and_score_completions(self, inputs: list[Example]) -> Any:
        if self._hints is None and "hint" not in inputs[0] and self.model.training:
            raise InputError("there are no hints: give hints_url, or a column `hint`")
        self._examples = inputs
        return super()._generate_and_score_completions(inputs)

    def _generate_single_turn(self, prompt_ids: Any, images: Any, fields: Any, size: int, *more: Any) -> Any:
        completions, logprobs, kept_tokens = self._sample(prompt_ids, images, fields, size, *more)
        endings = self._tokenizer.batch_decode([ids[-OPENER_TOKENS:] for ids in prompt_ids])
        self._accuracy_reward.openers = list(map(opens_thinking, endings))
        if not self.model.training:
            return completions, logprobs, kept_tokens
        if images or kept_tokens is not None:
            raise InputError("HintGRPOTrainer takes neither images nor a sampling mask (top_p, top_k, min_p with vLLM)")
        # A group may be spread over processes, so each works out the same list of retries from all rows.
        examples, openers = gather_object(self._examples), gather_object(self._accuracy_reward.openers)
        right = gather_object(self._grade(self._examples, self._accuracy_reward.openers, completions))
        all_wrong = [start for start in range(0, len(right), size) if set(right[start : start + size]) == {False}]
        hints = self._look_up_hints([examples[s] for s in all_wrong]) if self.accelerator.is_main_process else []
        found = zip(all_wrong, gather_object(hints), strict=True)
        prompts = {start: _with_hint(examples[start], hint, self._hint_template) for start, hint in found if hint}
        rows = [start + offset for start in prompts for offset in range(size)]
        retries = dict(zip(rows, self._sample_groups(list(prompts.values()), size), strict=False))

        first = self.accelerator.process_index * len(completions)
        for row in retries.keys() & range(first, first + len(completions)):
            completions[row - first] = retries[row]
            if logprobs is not None:  # vLLM's importance correction across two prompts would cancel the hint's effect
                logprobs[row - first] = [None] * len(retries[row])
        retries_right = self._grade(
            [examples[row] for row in retries], [openers[row] for row in retries], list(retries.values())
        )
        rescued = [any(retries_right[start : start + size]) for start in range(0, len(retries_right), size)]
        metrics = self._metrics["train"]
        metrics["hint/unguided_reward"].append(fmean(map(bool, right)))
        metrics["hint/hint_rate"].append(len(rows) / len(right))
        if rescued:
            metrics["hint/rescue_rate"].append(fmean(rescued))
        return completions, logprobs, None

    def _sample(self, *arguments: Any) -> Any:
        return super()._generate_single_turn(*arguments)  # type: ignore[no-untyped-call]

    def _grade(
        self, examples: Sequence[Example], openers: Sequence[str], completions: Sequence[Sequence[int]]
    ) -> list[bool | None]:
        """Returns whether each completion is right, or None if its gold cannot be graded."""
        if not examples:
            return []
        reward, columns = self._accuracy_reward, {name: [row[name] for row in examples] for name in examples[0]}
        verdicts = grade_items(reward.decoded_items(openers, completions, columns), reward.url, reward.api_key)
        return [None if verdict.reward is None else verdict.status == "correct" for verdict in verdicts]

    def _hint_query(self, example: Example) -> dict[str, Any]:
        """Returns the problem as the hint service knows it."""
        turns = [*(_earlier_turns(example) if self._turns_differ else []), ("user", _question(example))]
        columns = {name: value for name, value in example.items() if name not in ("prompt", "hint", "answer")}
        item = reward_item("", example.get("answer"), columns, self._accuracy_reward.kind)
        kind = "math" if item.kind == "choice" else item.kind
        return {"question": transcript(turns), "answer": item.answer, "kind": kind, "extra": item.extra}

    def _look_up_hints(self, examples: Sequence[Example]) -> list[str | None]:
        """Returns each row's own hint (the first, of a ladder), or else the hint service's."""
        given = [example.get("hint") for example in examples]
        hints = [next(iter(hint), None) if isinstance(hint, list) else hint for hint in given]
        if self._hints:
            missing = [index for index, hint in enumerate(hints) if not hint]
            queries = [self._hint_query(examples[index]) for index in missing]
            for index, result in zip(missing, self._hints.lookup(queries), strict=True):
                hints[index] = result.hint
        return hints

    def _sample_groups(self, prompts: Sequence[Any], size: int) -> list[list[int]]:
        """Samples a group for each prompt, repeating groups until every process has equally many rows to sample."""
        if not prompts:
            return []
        processes, count = self.accelerator.num_processes, len(prompts)
        while count * size % processes:
            count += 1
        rows = [prompt for prompt in islice(cycle(prompts), count) for _ in range(size)]
        per_process = len(rows) // processes
        start = self.accelerator.process_index * per_process
        ids, images, fields = self._tokenize_prompts(rows[start : start + per_process])
        return list(gather_object(self._sample(ids, images, fields, size)[0]))
