"""Short ways to have a reward service grade programs."""

from textwrap import dedent

from hintrl_client import RewardClient


def program(source, *tests, **extra):
    tests = [dedent(test) if isinstance(test, str) else test for test in tests]
    completion = f"Here it is.\n```python\n{dedent(source).strip()}\n```"
    return {"kind": "code", "completion": completion, "extra": {"tests": tests, **extra}}


def example(stdin, stdout):
    return {"stdin": stdin, "stdout": stdout}


def judge(url, *items):
    """The verdicts, or the only one."""
    with RewardClient(url) as client:
        verdicts = client.grade(items)
    assert not any("The tests crashed" in (verdict.feedback or "") for verdict in verdicts)
    return verdicts if len(verdicts) > 1 else verdicts[0]


def outcome(url, item):
    verdict = judge(url, item)
    return verdict.status, verdict.feedback


PASSED = ("correct", None)
