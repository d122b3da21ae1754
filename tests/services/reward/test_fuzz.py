"""All that the service does to an answer outside its workers, where nothing could stop it."""

import pytest

from hintrl_client import RewardItem, Verdict
from hintrl_services.reward.answers import triage
from hintrl_services.reward.extract import last_code_block
from tests.support.fuzzing import fuzz, mutate
from tests.support.latex import PIECES, gold_and_answer, latex

FENCES = ["```", "~~~", "\n", "\r\n", "    ", "<answer>", "</answer>", "\u0301", "\u0316"] * 10


@pytest.mark.fuzz
def test_any_completion_gets_a_verdict_or_goes_to_a_worker():
    statuses = set()

    def check(rng):
        gold, answer = gold_and_answer(rng)
        completion = f"So $\\boxed{{{answer}}}$."
        if rng.random() < 0.2:
            completion = mutate(rng, f"$x = \\boxed{{{latex(rng)}}}$ and {completion}", PIECES)
        kind, gold = rng.choices([("math", gold), ("choice", "B"), ("text", gold)], [8, 1, 1])[0]
        if kind == "text":
            completion = mutate(rng, f"```py\n{answer}\n```<answer>{answer}</answer>{completion}", PIECES + FENCES)
            last_code_block(completion)
        question = rng.choice([None, f"Simplify ${answer}$.", f"Write {latex(rng)} as a fraction.\nB) {latex(rng)}"])
        outcome = triage(RewardItem(answer=gold, completion=completion, kind=kind, question=question), "boxed")
        statuses.add(outcome.status if isinstance(outcome, Verdict) else "worker")
        if isinstance(outcome, Verdict):
            outcome.model_dump_json()

    fuzz(check, 4000)
    assert statuses == {"correct", "incorrect", "no_answer", "bad_gold", "worker"}
