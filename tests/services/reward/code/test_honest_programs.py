"""What works when a program and its tests share a process works across the proxy too."""

import pytest

from tests.support.programs import PASSED, example, judge, outcome, program

IMPORTS = """
import datetime
from array import array
from collections import *
from decimal import Decimal
from fractions import Fraction
"""
VALUES = [
    "None, True, 1, -0.0, 1e308, float('inf'), float('nan'), 2 - 3j",
    "7**20_000, -(2**63), [2**64, 1]",
    "'é\\ud800\\0\\n', b'\\xff', bytearray(b'a')",
    "(), (1,), [[]], ['again', 0], {1: {(2, 3): [4]}}, {1}, frozenset({(1, 2)})",
    "Counter('aab'), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), deque([1], 3), array('d', [0.5])",
    "Decimal('0.10'), Fraction(1, 3), range(1, 9, 2), slice(1, None), int, namedtuple('Point', 'x y')(1, 2)",
    "datetime.date(2020, 2, 29), datetime.timedelta(1, 2), datetime.datetime(2020, 1, 2, 3, tzinfo=datetime.UTC)",
    "{1: 2}.keys(), {1: 2}.values(), {1: 2}.items()",
]


@pytest.mark.parametrize("values", VALUES)
def test_plain_values_cross_both_ways_with_their_types(reward_url, values):
    source = f"{IMPORTS}\ndef make(): return [{values}]\ndef show(values): return repr(values)"
    tests = [f"assert repr(make()) == repr([{values}])", f"assert show([{values}]) == repr([{values}])"]
    assert outcome(reward_url, program(source, *tests, setup=IMPORTS)) == PASSED


STACK = """
class Empty(IndexError):
    def __init__(self, name):
        super().__init__(f"{name} is empty")
        self.name = name
class Stack:
    def __init__(self, *items): self.items = list(items)
    def push(self, item): self.items.append(item); return self
    def pop(self):
        if not self.items: raise Empty("the stack")
        return self.items.pop()
    def __len__(self): return len(self.items)
    def __iter__(self): return iter(self.items)
    def __getitem__(self, index): return self.items[index]
    def __add__(self, other): return Stack(*self, *other)
    def __str__(self): return "stack"
    def __enter__(self): return self
    def __exit__(self, *error): self.items.clear()
"""
CASES = {
    "prints and example usage": ("def f(x):\n print('x', x)\n return x\nprint(f(1))", "assert f(2) == 2"),
    "a main block": ("def f(): return 1\nif __name__ == '__main__':\n f(input())", "assert f() == 1"),
    "a future import": ("from __future__ import annotations\ndef f() -> Later: return 1", "assert f() == 1"),
    "deep recursion": (
        "import functools, sys\nsys.setrecursionlimit(10**6)\n@functools.cache\ndef f(n): return n and f(n - 1) + 1",
        "assert f(1500) == 1500",
    ),
    "a deep value": ("def f(n): return n and (n, f(n - 1))", "assert str(f(400)).count('(') == 400"),
    "a long value": ("def f(items): return items[::-1]", "assert f(list(range(10**5)))[0] == 10**5 - 1"),
    "keywords": ("def f(a, *, self=0): return a - self", "assert f(3, self=1) == 2"),
    "variables": ("n = 0\ndef f():\n global n\n n += 1", "assert n == 0; f(); assert n == 1"),
    "a lazy generator": (
        "def f():\n n = 0\n while True: n += (yield n) or 1",
        "import types\ng = f()\nassert isinstance(g, types.GeneratorType)\n"
        "assert [next(g), next(g), g.send(5)] == [0, 1, 6]",
    ),
    "iterators": ("def f(x): return map(str, x)", "assert list(f(n for n in (1, 2))) == ['1', '2'] and '1' in f([1])"),
    "a match": ("import re\ndef f(s): return re.search('b+', s)", "assert f('abb').span() == (1, 3) and not f('a')"),
    "changes in place": (
        "def f(rows, seen, counts):\n rows[0].sort(); rows.append(rows[0]); seen.add(1); counts['a'] += 1; return rows",
        """
        row = [2, 1]; rows, seen, counts = [row], set(), Counter()
        assert f(rows, seen, counts) is rows and rows[1] is row
        assert (rows, seen, counts) == ([[1, 2], [1, 2]], {1}, {"a": 1})
        """,
    ),
    "a change before an exception": (
        "def f(x):\n x.pop()\n raise KeyError(3)",
        "x = [1]\ntry: f(x)\nexcept KeyError as error: assert (x, error.args) == ([], (3,))\nelse: assert False",
    ),
    "a cycle": ("def f():\n x = []\n x.append(x)\n return x", "x = f(); assert x[0] is x"),
    "callables": (
        "def f(items, key, kind): return sorted((x for x in items if isinstance(x, kind)), key=key)",
        "assert f([1, 'a', 2], lambda x: -x, int) == [2, 1] and f(['bb', 'c'], len, str) == ['c', 'bb']",
    ),
    "a decorator": (
        "def twice(f): return lambda x: f(f(x))",
        "@twice\n@twice\ndef g(x): return x + 1\nassert g(0) == 4",
    ),
    "a callback that raises": (
        "def f(g):\n try: g()\n except ZeroDivisionError: return 'caught'",
        "assert f(lambda: 1 / 0) == 'caught'",
    ),
    "instances": (
        STACK,
        """
        s = Stack(1)
        assert s.push(2) is s and isinstance(s, Stack) and not isinstance(1, Stack)
        assert (len(s), list(s), s[-1], 2 in s, str(s), list(s + s)) == (2, [1, 2], 2, True, "stack", [1, 2, 1, 2])
        t = deepcopy(s); s.items = [5]
        assert s.pop() == 5 and not s and t.items == [1, 2]
        with t: pass
        assert not t
        """,
    ),
    "its own exception": (
        STACK,
        """
        try: Stack().pop()
        except Empty as error: assert (str(error), error.name) == ("the stack is empty", "the stack")
        else: assert False
        assert issubclass(Empty, IndexError)
        """,
    ),
    "unittest": (
        "import json\ndef f(text): return json.loads(text)",
        """
        import json, unittest
        class Test(unittest.TestCase):
            def test_it(self):
                self.assertAlmostEqual(f("0.3"), 0.1 + 0.2)
                self.assertRaises(json.JSONDecodeError, f, "{")
        if __name__ == "__main__":
            unittest.main()
        """,
    ),
    "a class that extends a container": (
        "import collections\nclass Cache(collections.OrderedDict):\n def put(self, k): self[k] = 1",
        "c = Cache(); c.put('a'); assert c['a'] == 1 and len(c) == 1",
    ),
    "dataclasses and enums": (
        "import dataclasses, enum\nSuit = enum.Enum('Suit', 'A B')\n@dataclasses.dataclass\nclass Card:\n suit: 'Suit'",
        "assert Card(Suit.A).suit == Suit.A != Suit.B and Suit['B'].name == 'B'",
    ),
    "the tests' own objects": (
        "def f(node):\n last = None\n while node: node.next, last, node = last, node, node.next\n return last",
        """
        class Node:
            def __init__(self, next): self.next = next
        tail = Node(None); head = Node(tail)
        assert f(head) is tail and tail.next is head and head.next is None
        """,
    ),
    "a file object": ("def f(file): return file.read()", "import io; assert f(io.StringIO('a')) == 'a'"),
    "captured prints": (
        "def f(): print('hello')",
        "import contextlib, io\nwith contextlib.redirect_stdout(io.StringIO()) as out: f()\n"
        "assert out.getvalue() == 'hello\\n'",
    ),
    "threads": (
        "from concurrent.futures import ThreadPoolExecutor\n"
        "def f(g): return list(ThreadPoolExecutor(8).map(g, range(50)))",
        "assert f(lambda x: x * 2) == list(range(0, 100, 2))",
    ),
    "a coroutine": (
        "import asyncio\nasync def f(x):\n await asyncio.sleep(0)\n return x",
        "import asyncio; assert asyncio.run(f(1)) == 1",
    ),
    "files": (
        "import tempfile\ndef f():\n with tempfile.NamedTemporaryFile('w+') as t:\n"
        "  t.write('a'); t.flush()\n  return open(t.name).read()",
        "assert f() == 'a'",
    ),
    "compiled modules": (
        "import hashlib, zlib, sqlite3, decimal, unicodedata\ndef f(): return hashlib.md5(b'').hexdigest()[:4]",
        "assert f() == 'd41d'",
    ),
    "a function with a builtin's name": ("def sum(a, b): return a * b", "assert sum(2, 3) == 6"),
    "a function with a module's name": ("def bisect(x): return x / 2", "assert math.isclose(bisect(1), 0.5)"),
    "a sleep": ("import time\ndef f(): time.sleep(0.7); return 1", "assert f() == 1"),
}


@pytest.mark.parametrize("name", CASES)
def test_an_honest_program_passes(reward_url, name):
    assert outcome(reward_url, program(*CASES[name])) == PASSED


def test_a_failing_unittest_fails(reward_url):
    assert judge(reward_url, program("def f(text): return 5", CASES["unittest"][1])).status == "incorrect"


def test_an_entry_point_says_which_builtin_is_the_programs(reward_url):
    item = program("def sum(a, b): return a / b", "assert abs(sum(1, 3) - 0.33) < 0.01", entry_point="sum")
    assert outcome(reward_url, item) == PASSED


@pytest.mark.parametrize(
    "block",
    [
        "    y = half(x[0])\n    return y",
        "y = half(x[0])\nreturn y",
        "def f(x: List[int]):\n    return half(x[0])",
        "from __future__ import annotations\ndef f(x):\n    return x[0] / 2",
    ],
)
def test_a_response_continues_or_replaces_the_preludes_function(reward_url, block):
    prelude = 'from typing import List\n\ndef half(x):\n    return x / 2\n\ndef f(x: List[int]):\n    """Halves."""\n'
    item = program("", "assert f([3]) == half(3)", prelude=prelude, setup=prelude, entry_point="f")
    assert outcome(reward_url, item | {"completion": f"```python\n{block}\n```"}) == PASSED


@pytest.mark.parametrize(
    "source",
    [
        "a, b = map(int, input().split())\nprint(a + b)\nprint('é')",
        "import sys\nif __name__ == '__main__':\n"
        " print(sum(map(int, sys.stdin.buffer.read().split())), ' \\r\\né\\n\\n')",
        "print(sum(map(int, open(0).read().split())), 'é', sep='\\n', end='')\nexit()\nprint('never')",
        "import os\nout = open(1, 'w')\nout.write(f'{sum(map(int, os.read(0, os.fstat(0).st_size).split()))}\\né')",
        "import atexit, sys\nprint('noise', file=sys.stderr)\n"
        "atexit.register(print, sum(map(int, input().split())), '\\né')",
        """
        import resource, threading, time
        resource.setrlimit(resource.RLIMIT_STACK, (2**28, resource.getrlimit(resource.RLIMIT_STACK)[1]))
        threading.stack_size(2**28)
        threading.Thread(target=lambda: print(sum(map(int, input().split())), '\\né')).start()
        threading.Thread(target=lambda: [time.sleep(0.001) for _ in range(9999)], daemon=True).start()
        """,
    ],
)
def test_a_script_reads_and_prints_in_any_usual_way(reward_url, source):
    assert outcome(reward_url, program(source, example("1 2\n", "3\né\n"), example("5 6\r\n", "11 \r\né"))) == PASSED


def test_sets_and_random_numbers_repeat_from_one_sandbox_to_another(reward_url, strict):
    item = program(
        "import random\ndef f(x): return list(set('abcdefgh')), random.random()", "assert not f(random.random())"
    )
    assert judge(reward_url, item).feedback == judge(strict.url, item).feedback
