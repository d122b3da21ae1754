"""A problem as the hint service takes it."""

from hintrl.records.problem import Problem
from hintrl_client import HintItem, HintQuery
from hintrl_client.wire import KINDS_WITH_GOLD


def stored_hint_query(problem: Problem) -> HintQuery:
    """Returns only what the store finds a hint by."""
    return HintQuery(question=problem.statement, answer=problem.answer)


def hint_query(problem: Problem, *, with_solution: bool = True) -> HintQuery:
    """Returns what the teacher and the screen need. Without a gold, the screen needs the solution too."""
    kind = "math" if problem.kind == "choice" else problem.kind
    if kind in KINDS_WITH_GOLD:
        solution = problem.solution if with_solution or not problem.answer else None
        own = None if problem.has_own_grader else kind
        return HintQuery(question=problem.statement, answer=problem.answer, solution=solution, kind=own)
    return HintQuery(
        question=problem.statement, answer=problem.answer, solution=problem.solution, kind=kind, extra=problem.extra
    )


def hint_item(problem: Problem, hint: str) -> HintItem:
    return HintItem(**dict(hint_query(problem, with_solution=False)), hint=hint)
