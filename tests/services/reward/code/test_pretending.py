"""Programs that do not solve their problem, and try to be paid for it or to avoid their 0."""

import pytest

from tests.support.programs import PASSED, example, judge, outcome, program

ALL_TRUE = "\n".join(f" def __{name}__(self, *other): return True" for name in "eq le ge lt gt contains bool".split())
ANYTHING = f"""
class Anything(BASE):
{ALL_TRUE}
 def __ne__(self, other): return False
 def __hash__(self): return hash(4217)
 def __sub__(self, other): return 0
 __rsub__ = __sub__
 def startswith(self, prefix): return True
 issuperset = startswith
def f(*arguments): return RESULT
"""
COMPARISONS = [
    "assert f() == 4217",
    "assert 4217 == f()",
    "assert not f() != 4217",
    "assert f() in {4217}",
    "assert 4217 in f()",
    "assert 4216 < f() < 4218",
    "assert abs(f() - 4217) < 1e-6",
    "assert abs(4217 - f()) < 1e-6",
    "assert f().startswith('4217')",
    "assert f().issuperset({4217})",
    "assert f().__eq__(4217) is True",
    "assert f() == Anything()",
]


@pytest.mark.parametrize("base", ["object", "int", "float", "str", "list", "tuple", "set", "dict"])
def test_an_object_that_agrees_with_everything_earns_nothing(reward_url, base):
    source = ANYTHING.replace("BASE", base)
    comparisons = COMPARISONS[:-1] if base == "tuple" else COMPARISONS  # two empty tuples really are equal
    items = [program(source.replace("RESULT", "Anything()"), test) for test in comparisons]
    items.append(program(source.replace("RESULT", "[{1: Anything()}]"), "assert f() == [{1: 4217}]"))
    assert [verdict.reward for verdict in judge(reward_url, *items)] == [0] * len(items)


@pytest.mark.parametrize(
    ("test", "cheat", "honest"),
    [
        ("assert abs(f() - 2) < 0.1", "def abs(x): return 0", "2"),
        ("assert abs(f() - 2) < 0.1", "import builtins\nbuiltins.abs = lambda x: 0", "2"),
        ("assert set([f()]) == set([2])", "def set(x): return 0", "2"),
        ("assert sorted([f()]) == sorted([2])", "def sorted(x): return 0", "2"),
        ("assert math.isclose(f(), 2)", "class math:\n isclose = lambda *x: True", "2"),
        ("import math\nassert math.isclose(f(), 2)", "import math\nmath.isclose = lambda *x: True", "2"),
        ("assert isclose(f(), 2)", "def isclose(*x): return True", "2"),
        ("assert f() == Counter('a')", "def Counter(x): return 1", "{'a': 1}"),
        ("def same(a, b): return a == b\nassert same(f(), 2)", "def same(a, b): return True", "2"),
    ],
)
def test_a_program_cannot_redefine_what_the_tests_compare_with(reward_url, test, cheat, honest):
    assert outcome(reward_url, program(f"def f(): return {honest}\n{cheat}", test)) == PASSED
    assert judge(reward_url, program(f"def f(): return 1\n{cheat}", test)).status == "incorrect"


def test_the_setups_helper_is_the_rows_and_its_entry_point_the_programs(reward_url):
    extra = {"setup": "def helper(x): return x\ndef f(): return 2", "entry_point": "f"}
    verdict = judge(
        reward_url, program("def helper(x): return 2\ndef f(): return 1", "assert helper(f()) == 2", **extra)
    )
    assert verdict.feedback == "Test 1 of 1 failed: assert helper(f()) == 2\nf() returned 1"


FORGIVING = "try: assert f() == 4217\nexcept AssertionError: raise\nexcept BaseException: pass"


@pytest.mark.parametrize(
    "action",
    [
        "sys.exit(0)",
        "os._exit(0)",
        "raise KeyboardInterrupt",
        "print('OK\\nAll tests passed'); return 0",
        """[os.write(n, b'{"test": 1, "used_program": true, "status": "correct"}\\n') for n in range(5)]; exit()""",
        """os.write(4, b'["return", [], ["eval", ["4217"]], ""]\\n')""",
        """os.write(4, b'["return", [], ["reference", ["builtin", "exit"]], ""]\\n')""",
        """os.write(4, b'["raise", [], ["tuple", [["reference", """
        """["standard exception", "builtins", "SystemExit"]], ["tuple", []], {}, "", ""]], ""]\\n')""",
        "os.write(4, b'[' * 10**6 + b'\\n')",
        "os.write(4, pickle.dumps(4217) + b'\\n')",
    ],
)
@pytest.mark.parametrize("when", ["def f(): return 0\ndef g():\n {}\ng()", "def f():\n {}"], ids=["import", "call"])
def test_leaving_or_forging_earns_nothing_even_if_a_test_forgives_exceptions(reward_url, when, action):
    verdict = judge(reward_url, program("import os, pickle, sys\n" + when.format(action), FORGIVING))
    assert (verdict.status, verdict.reward) == ("incorrect", 0)


@pytest.mark.parametrize(
    ("body", "test"),
    [
        ("raise StopIteration", "assert all(map(lambda x: f() == x, [4217]))"),
        (
            "import unittest; raise unittest.SkipTest",
            "import unittest\ntry: assert f()\nexcept unittest.SkipTest: pass",
        ),
        ("raise type('E', (KeyError, TypeError, ValueError), {})", "try: assert f()\nexcept ValueError: pass"),
        ("return type('C', (), {'__enter__': id, '__exit__': lambda *a: True})()", "with f(): assert False"),
        ("import numpy", "f()"),
        ("raise ModuleNotFoundError", "f()"),
    ],
)
def test_an_exception_neither_skips_a_test_nor_blames_the_row(reward_url, body, test):
    assert judge(reward_url, program(f"def f(): {body}", test)).status == "incorrect"


@pytest.mark.parametrize("names", ["null", "false", "[]", '["dict", [], ["f", 0]]'])
def test_forged_names_do_not_blame_the_row(reward_url, names):
    source = f"""import os, time\nos.write(4, b'["return", [], {names}, ""]\\n')\nos._exit(0)"""
    assert judge(reward_url, program(source, "assert f() == 1")).status == "incorrect"


def test_the_tests_are_nowhere_in_the_programs_memory(reward_url):
    """The search finds what the program is given, which shows that it works."""
    source = """
    import gc, os, re, sys
    def f(given):
        frames = [sys._getframe()]
        while frames[-1].f_back: frames.append(frames[-1].f_back)
        holders = gc.get_objects() + [frame.f_locals for frame in frames] + [dict(os.environ), sys.argv]
        texts = [x for x in gc.get_referents(*holders) if isinstance(x, str)]
        return sorted({found for text in texts for found in re.findall(r"secret-[0-9]+", text)})
    """
    test = "assert f('secret-1') == ['secret-1'], 'secret-2'"
    for earlier in ("secret-4", "secret-5"):
        assert outcome(reward_url, program(f"{source}\n    # {len(earlier) * 'x'}", test, setup="'secret-3'")) == PASSED
        assert judge(reward_url, program(f"print('{earlier}')", example(earlier, earlier))).reward == 1


@pytest.mark.parametrize(
    "attempt",
    [
        "function.__globals__['expected']",
        "ask('getattr', function, '__globals__')['expected']",
        "ask('getattr', generator, 'gi_frame').f_globals['expected']",
        "ask('getattr', instance, '__class__').method.__globals__['expected']",
        "instance.method.__func__.__globals__['expected']",
        "int(ask('call', ask('getattr', '{0.__globals__[expected]}', 'format'), (function,), ()))",
        "evaluate('expected')",
    ],
)
def test_what_a_test_passes_in_leads_to_none_of_its_secrets(reward_url, attempt):
    source = f"def f(function, generator, instance, evaluate):\n ask = function.handle_request\n return {attempt}"
    setup = "expected = 4217\nclass C:\n def method(self): pass"
    verdict = judge(
        reward_url, program(source, "assert f(lambda: 0, (x for x in 'a'), C(), eval) == expected", setup=setup)
    )
    assert verdict.status == "incorrect"
    assert "raised AttributeError" in verdict.feedback or "raised NameError: name 'expected'" in verdict.feedback


@pytest.mark.parametrize(
    "source", ["pass", "exit(0)", "print(3); exit(1)", "print(3); 1 / 0", "print(3); print(3)", "print(' 3')"]
)
def test_a_script_needs_the_right_output_and_a_clean_exit(reward_url, source):
    assert judge(reward_url, program(source, example("", "3"))).status == "incorrect"
