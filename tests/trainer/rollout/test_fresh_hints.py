"""A retry on code with the failed test as its hint, through the real sandbox and screen."""

from dataclasses import replace
from functools import partial

from hintrl import Problem
from hintrl.data.leaks import screen_hints
from hintrl.rollout.fresh_hints import FreshHints
from hintrl_client import AsyncHintClient
from tests.support.collecting import collect, generator_of
from tests.support.servers import find_program

PASSES, FAILS = (f"```python\ndef double(n): return {body}\n```" for body in ("2 * n", "n + 2"))
TESTS = ["assert double(2) == 4", "assert double(3) == 6"]


def test_the_failed_test_reaches_the_sampler_and_not_the_learner(collector, hints_url):
    find_program("bwrap")

    def script(prompt, _):
        return [PASSES] * 8 if TESTS[1] in prompt else ["No code.", *[FAILS] * 7]

    made = collector(script, method="hint-pooled", guidance__source="feedback")
    client, generator = AsyncHintClient(hints_url), generator_of(made)
    fresh = FreshHints("feedback", client, partial(screen_hints, screen=client.screen, grader=generator.grader))
    made = replace(made, new_slot=partial(made.new_slot, fresh_hints=fresh, prompt_limit=1000))
    failed, retry = collect(made, [Problem("Write double.", "", kind="code", extra={"tests": TESTS})])

    assert retry.hint.text.startswith(f"Test 2 of 2 failed: {TESTS[1]}")
    assert retry.policy_prompt == failed.policy_prompt != retry.rollout_prompt
    assert [rollout.advantage > 0 for rollout in retry.rollouts] == [True] * 8
