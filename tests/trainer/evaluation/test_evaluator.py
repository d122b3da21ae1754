"""The evaluator on a scripted sampler, with the real reward service and audit."""

import asyncio
import random
from contextlib import closing
from dataclasses import replace

import pytest

from hintrl.audit.writer import RunInfo, record_run
from hintrl.config.data_settings import ReaderConfig
from hintrl.data.suites import SUITES, Benchmark, Suite, load_benchmarks
from hintrl.evaluation.eval_sets import prepare_eval_sets
from hintrl.evaluation.evaluator import Evaluator, samples_at_once
from hintrl.evaluation.log import EvaluationLog
from hintrl.evaluation.scores import score
from hintrl.records.problem import Problem
from hintrl.runtime.progress import Progress
from hintrl_client import AsyncRewardClient, HintrlError
from hintrl_client.grading import get_grader
from hintrl_engine.sampler import Sample
from hintrl_services.common.database import Database
from hintrl_services.common.urls import parse_database_url
from tests.support.graders import function_grader
from tests.support.groups import make_config
from tests.support.public import SETS
from tests.support.runs import select


class Script:
    """Both the sampler and its prompts. A prompt is the problem itself, and a token stands for a whole text."""

    stop = frozenset()

    def __init__(self, texts):
        self.texts, self.asked, self.seen = texts, [], {}

    def build(self, problem):
        return (problem,)

    def completion(self, sample):
        return list(self.seen)[sample.tokens[0]]

    def opens_thinking(self, prompt):
        return ""

    async def sample(self, request):
        self.asked.append(request)
        texts = self.texts(request.prompt[0])
        return [
            Sample([self.seen.setdefault(t, len(self.seen))], [0], "length" if t.endswith("...") else "stop", 0)
            for t in texts
        ]


def evaluate(benchmarks, script, reward_url, database_url, own=None, **settings):
    async def run():
        config = make_config(**settings)
        async with AsyncRewardClient(reward_url) as rewards:
            grader = own or get_grader(rewards, config.eval.extraction)
            evaluator = Evaluator(script, grader, script, Progress(), config.seed, samples_at_once(config))
            return await evaluator.run(await prepare_eval_sets(benchmarks, config, grader), EvaluationLog(audit, 0))

    with (
        closing(Database(parse_database_url(database_url))) as db,
        record_run(db, RunInfo("key", "a", "eval", "m", {})) as audit,
    ):
        return score(asyncio.run(run()))


def test_metrics_match_values_worked_out_by_hand_and_are_stored(reward_url, database_url):
    texts = {
        "all": ["\\boxed{1}"] * 4,
        "one": ["\\boxed{1}", "\\boxed{2}", "no box", "so..."],
        "none": ["\\boxed{2}", "\\boxed{2}", "so...", "so..."],
    }
    problems = [Problem(question, "1", hint="Secret.", solution="Secret.") for question in texts]
    suites = [SUITES[name] for name in ("math500", "minerva", "mmlupro")]
    benchmarks = [
        Benchmark(suites[0], problems),
        Benchmark(suites[1], problems[:1]),
        Benchmark(suites[2], problems[2:]),
    ]
    script = Script(lambda problem: texts[problem.question])
    scores = evaluate(benchmarks, script, reward_url, database_url, eval__samples=4, eval__max_tokens=77)

    values = {name: estimate.value for name, estimate in scores["MATH-500"].items()}
    expected = {"pass@1": 5 / 12, "avg@4": 5 / 12, "pass@2": 1.5 / 3, "pass@4": 2 / 3, "cut_off_rate": 3 / 12}
    assert values == pytest.approx(expected | {"unboxed_rate": 1 / 12, "length": 1, "problems": 3, "samples": 4})
    assert scores["in distribution"]["pass@1"].value == pytest.approx((5 / 12 + 1) / 2)
    assert scores["out of distribution"]["pass@1"].value == 0
    stored = dict(select(database_url, "SELECT metric, value FROM evaluations WHERE dataset = 'MATH-500'"))
    assert stored["pass@1_low"] < stored["pass@1"] == values["pass@1"] < stored["pass@1_high"]
    assert select(database_url, "SELECT count(*), sum(reward) FROM evaluation_samples") == [(20, 9)]
    assert {(request.temperature, request.max_tokens) for request in script.asked} == {(0.6, 77)}
    assert "Secret" not in repr(script.asked)


def test_an_interrupted_evaluation_samples_only_what_is_missing(reward_url, database_url):
    benchmarks = [Benchmark(Suite("set", ""), [Problem(f"Q{n}", str(n % 2)) for n in range(30)])]

    def failing(problem):
        if problem.question == "Q20":
            raise HintrlError("gone")
        return ["\\boxed{1}"]

    with pytest.raises(HintrlError, match="gone"):
        evaluate(benchmarks, Script(failing), reward_url, database_url, rollout__max_rows=1)
    ((done,),) = select(database_url, "SELECT count(*) FROM evaluation_samples")
    script = Script(lambda _: ["\\boxed{1}"])
    assert evaluate(benchmarks, script, reward_url, database_url)["set"]["pass@1"].value == 0.5
    assert done >= 19
    assert len(script.asked) == 30 - done
    assert select(database_url, "SELECT count(*), max(status) FROM runs") == [(1, "finished")]


@pytest.mark.slow
@pytest.mark.parametrize("name", SETS)
def test_boxing_each_gold_scores_100_and_boxing_anothers_about_0(shared, reward_url, tmp_path, name):
    benchmarks = load_benchmarks([f"set={shared / 'data' / name}"], ReaderConfig())
    golds, draw = [problem.answer for problem in benchmarks[0].problems], random.Random(0)

    def another(problem):
        return next(gold for gold in iter(lambda: draw.choice(golds), None) if gold != problem.answer)

    for answer, accuracy in ((lambda problem: problem.answer, 1), (another, pytest.approx(0, abs=0.004))):
        script = Script(lambda problem, answer=answer: [f"\\boxed{{{answer(problem)}}}"])
        metrics = evaluate(benchmarks, script, reward_url, f"sqlite:///{tmp_path}/{id(answer)}.db")["set"]
        assert (metrics["pass@1"].value, metrics["problems"].value) == (accuracy, len(golds))


def test_a_stored_verdict_is_reused_only_for_the_same_function_and_columns(reward_url, tmp_path):
    def accuracy(wanted, source_hash="first"):
        grader = replace(
            function_grader(lambda text, p: text == p.extra["wanted"] == p.solution), source_hash=source_hash
        )
        problems = [Problem("Say it.", "", solution="yes", extra={"wanted": each}) for each in wanted]
        script, url = Script(lambda problem: ["yes"]), f"sqlite:///{tmp_path}/audit.db"
        scores = evaluate([Benchmark(SUITES["gsm8k"], problems)], script, reward_url, url, grader)
        seeds.update(request.seeds for request in script.asked)
        return scores["GSM8K"]["pass@1"].value, len(script.asked)

    seeds = set()
    assert [accuracy(["yes"]), accuracy(["yes"]), accuracy(["no"])] == [(1, 1), (1, 0), (0, 1)]
    assert [accuracy(["yes", "no"]), accuracy(["yes", "no"], "second")] == [(0.5, 0), (0.5, 2)]
    assert len(seeds) == 1
