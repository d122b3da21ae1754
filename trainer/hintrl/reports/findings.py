"""Says in plain words what looks wrong with a run, and which setting to look at."""

from collections.abc import Iterator

from hintrl.reports.catalogue import StoredRun
from hintrl.reports.overview import Overview, curves
from hintrl.training.health import advice_on_all_right, advice_on_lost_answers, gap_is_alarming

_ENOUGH_GROUPS = 20


def findings(run: StoredRun, overview: Overview) -> list[str]:
    checks = (_signal, _coverage, _rescues, _all_right, _answers, _drift, _overfitting)
    return [finding for check in checks for finding in check(run, overview)]


def _signal(run: StoredRun, overview: Overview) -> Iterator[str]:
    imitates = run.config.get("imitation", {}).get("weight")  # a teacher's tokens are seldom in the trust region
    if (eur := overview.last.get("eur", 1)) < 0.5 and not imitates:
        yield (
            f"EUR has collapsed to {eur:.2f}: most of the signal is on tokens that the model would not have written "
            "by itself. Look at vaguer hints, at guidance.name, and at objective.affinity_power."
        )
    if overview.last.get("valid_fraction", 1) < 0.1 and not any(map(overview.last.get, ("hint_rate", "distil_rate"))):
        yield "Over nine groups in ten have no right answer and are not retried. Look at guidance.name, and the hints."


def _coverage(run: StoredRun, overview: Overview) -> Iterator[str]:
    if biased := [share for share in curves(run, ["reward_coverage"])["reward_coverage"].values() if 0 < share < 1]:
        yield (
            f"`reward` reads too high in {len(biased)} steps, since the hardest problems skipped their plain try. "
            "Go by held-out accuracy, or look at guidance.remember."
        )


def _rescues(run: StoredRun, overview: Overview) -> Iterator[str]:
    (totals,) = run.select(
        "SELECT count(*) AS retried, count(CASE WHEN correct > 0 THEN 1 END) AS rescued FROM group_totals "
        "WHERE run_id = :run AND retry AND final AND hinted"
    )
    if totals["retried"] >= _ENOUGH_GROUPS and totals["rescued"] < 0.1 * totals["retried"]:
        yield (
            f"Hints rarely help: they rescued {totals['rescued']} of {totals['retried']} groups. Look at prompt.hinted "
            "and prompt.examples, and try `hintrl probe` and `hintrl hints select`."
        )


def _all_right(run: StoredRun, overview: Overview) -> Iterator[str]:
    taught = "EXISTS (SELECT 1 FROM rollouts r WHERE r.group_id = t.group_id AND r.advantage <> 0)"
    (totals,) = run.select(
        f"SELECT count(CASE WHEN correct = samples AND NOT {taught} THEN 1 END) AS all_right, count(*) AS retried "
        "FROM group_totals t WHERE run_id = :run AND retry AND final"
    )
    if run.config.get("objective", {}).get("baseline") != "pooled" and (advice := advice_on_all_right(**totals)):
        yield advice


def _answers(run: StoredRun, overview: Overview) -> Iterator[str]:
    rollout = run.config.get("rollout", {})
    if advice := advice_on_lost_answers(overview.last, rollout.get("cut_off"), rollout.get("max_tokens")):
        yield advice
    query = "SELECT sum(timeouts) AS timeouts, sum(samples) AS samples FROM group_totals WHERE run_id = :run"
    (totals,) = run.select(query)
    if totals["samples"] and totals["timeouts"] > 0.01 * totals["samples"]:
        yield (
            f"The grader timed out on {totals['timeouts']:.0f} answers, which counted as wrong. "
            "Look at the view grader_timeouts, and at HINTRL_REWARD_DEADLINE."
        )


def _drift(run: StoredRun, overview: Overview) -> Iterator[str]:
    gaps = list(curves(run, ["logprob_gap"])["logprob_gap"].values())
    settled = gaps[run.config.get("rollout", {}).get("staleness", 0) :]  # a first batch is never stale
    if settled and gap_is_alarming(settled[-1], min(settled)):
        yield (
            f"The sampler has drifted from the learner: their log-probs differ by {settled[-1]:.2g} on average. "
            "Look at rollout.staleness and model.precision, and check that the sampler gets new weights."
        )


def _overfitting(run: StoredRun, overview: Overview) -> Iterator[str]:
    rise = overview.last.get("reward", 0) - overview.first.get("reward", 1)
    gains = [series[max(series)] - series[min(series)] for series in overview.held_out.values() if len(series) > 1]
    if rise > 0.1 and gains and max(gains) < rise / 10:
        yield (
            f"The reward rose by {100 * rise:.0f} points while held-out accuracy stayed flat, so the model may be "
            "learning its problems by heart. Look at steps or epochs, and at the size of data.train."
        )
