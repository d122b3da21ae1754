"""Short ways to ask a reward service."""

from hintrl_client import RewardClient


def boxed(gold, answer, kind="math"):
    return {"answer": gold, "completion": f"So it is $\\boxed{{{answer}}}$.", "kind": kind}


def statuses(url, items, **options):
    with RewardClient(url) as client:
        return [verdict.status for verdict in client.grade(items, **options)]


def hanging(number=0):
    """An answer that keeps SymPy busy for good, and that no guard recognises."""
    return boxed("1", f"\\sum_{{k=1}}^{{10^{{9}}}} k^{{k+{number}}}")
