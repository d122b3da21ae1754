"""Writes train.jsonl and test.jsonl beside this file: small Python functions with tests, hints and solutions.

All are model-written. Each test's expected value is what the solution returns.
"""

import json
from pathlib import Path

NUMBERS = [(7,), (0,), (12,), (305,), (1,)]
PAIRS = [(9, 4), (3, 3), (2, 11), (20, 5)]
LISTS = [([3, 1, 4, 1, 6],), ([2, 8],), ([-5, 0, 10, -2, 7, 7],), ([1, 2, 3],)]
WORDS = [("level",), ("Banana",), ("ox",), ("hello World",)]
SENTENCES = [("the cat sat down",), ("Hello",), ("to be or not to be",)]

# The signature, what it returns, the solution, the hint and the arguments of the tests.
TASKS = [
    ("last_digit(n)", "the last digit of n", "n % 10", "Take a remainder.", NUMBERS),
    ("is_odd(n)", "whether n is odd", "n % 2 == 1", "Look at the remainder after halving.", NUMBERS),
    ("digit_sum(n)", "the sum of n's digits", "sum(map(int, str(n)))", "Turn the number into text first.", NUMBERS),
    ("digit_count(n)", "how many digits n has", "len(str(n))", "Measure the number as text.", NUMBERS),
    ("triangle(n)", "the sum from 1 to n", "n * (n + 1) // 2", "A range leaves out its end.", NUMBERS),
    ("mirror(n)", "n with its digits reversed", "int(str(n)[::-1])", "Reverse it as text, then convert back.", NUMBERS),
    ("ones(n)", "how many bits of n are set", "bin(n).count('1')", "Count in the binary spelling.", NUMBERS),
    ("dozens(n)", "how many whole dozens are in n", "n // 12", "Use floor division.", NUMBERS),
    ("cube(n)", "the cube of n", "n**3", "Use the power operator.", NUMBERS),
    ("gap(a, b)", "the distance between a and b", "abs(a - b)", "A distance is never negative.", PAIRS),
    ("divides(a, b)", "whether b divides a", "a % b == 0", "Nothing may remain after dividing.", PAIRS),
    ("boxes(a, b)", "a divided by b, rounded up", "-(-a // b)", "A remainder needs one more.", PAIRS),
    ("midpoint(a, b)", "the number halfway between a and b", "(a + b) / 2", "It is their average.", PAIRS),
    ("ordered(a, b)", "a and b as a tuple, smaller first", "(min(a, b), max(a, b))", "Use min and max.", PAIRS),
    ("perimeter(a, b)", "the perimeter of an a by b rectangle", "2 * (a + b)", "Each side occurs twice.", PAIRS),
    ("same_parity(a, b)", "whether both are even or both odd", "a % 2 == b % 2", "Compare remainders.", PAIRS),
    ("spread(xs)", "the largest item minus the smallest", "max(xs) - min(xs)", "Two built-ins give the ends.", LISTS),
    ("evens(xs)", "the even items of a list", "[x for x in xs if x % 2 == 0]", "Filter by the remainder.", LISTS),
    ("doubled(xs)", "a list of each item times two", "[2 * x for x in xs]", "Use a comprehension.", LISTS),
    ("distinct(xs)", "how many different items a list has", "len(set(xs))", "A set drops repeats.", LISTS),
    ("rotate(xs)", "the list with its first item moved last", "xs[1:] + xs[:1]", "Join two slices.", LISTS),
    ("is_sorted(xs)", "whether a list is ascending", "xs == sorted(xs)", "Compare it with a sorted copy.", LISTS),
    ("squares(xs)", "the sum of the items' squares", "sum(x * x for x in xs)", "Square first, then add.", LISTS),
    ("runner_up(xs)", "the second largest item", "sorted(xs)[-2]", "Sort, and count from the end.", LISTS),
    ("positives(xs)", "how many items are above zero", "sum(x > 0 for x in xs)", "Count rather than add.", LISTS),
    ("alternate(xs)", "every other item, from the first", "xs[::2]", "A slice can have a step.", LISTS),
    ("ends(xs)", "the first item plus the last", "xs[0] + xs[-1]", "A negative index counts from the end.", LISTS),
    ("descending(xs)", "the items from largest to smallest", "sorted(xs)[::-1]", "Sort in reverse.", LISTS),
    ("peak(xs)", "the first index of the largest item", "xs.index(max(xs))", "Find it, then its position.", LISTS),
    ("backwards(s)", "the text reversed", "s[::-1]", "Slice with a negative step.", WORDS),
    ("is_palindrome(s)", "whether the text reads the same reversed", "s == s[::-1]", "Compare with a slice.", WORDS),
    ("vowels(s)", "how many of a, e, i, o, u it has", "sum(c in 'aeiou' for c in s)", "Test membership.", WORDS),
    ("shout(s)", "the text in capitals, followed by !", "s.upper() + '!'", "Change the case, then append.", WORDS),
    ("trim(s)", "the text without its first and last character", "s[1:-1]", "Slice off both ends.", WORDS),
    ("stutter(s)", "the text with each character twice", "''.join(c * 2 for c in s)", "Repeat, then join.", WORDS),
    ("has_capital(s)", "whether it has a capital letter", "s != s.lower()", "Compare with its lower case.", WORDS),
    ("no_spaces(s)", "the text without spaces", "s.replace(' ', '')", "Replace them with nothing.", WORDS),
    ("word_count(s)", "how many words the text has", "len(s.split())", "Split it first.", SENTENCES),
    ("last_word(s)", "the text's last word", "s.split()[-1]", "Split it, and index from the end.", SENTENCES),
    ("longest(s)", "the first of its longest words", "max(s.split(), key=len)", "Give max a key.", SENTENCES),
    ("initials(s)", "each word's first letter, joined", "''.join(w[0] for w in s.split())", "Split first.", SENTENCES),
    ("lengths(s)", "a list of its words' lengths", "[len(w) for w in s.split()]", "Split, then measure.", SENTENCES),
    ("hyphenate(s)", "its words joined by hyphens", "'-'.join(s.split())", "Split, then join.", SENTENCES),
    ("flip(s)", "its words in reverse order", "' '.join(s.split()[::-1])", "Reverse the list of words.", SENTENCES),
]


def problem(signature: str, meaning: str, result: str, hint: str, inputs: list[tuple]) -> dict[str, object]:
    name, source = signature.partition("(")[0], f"def {signature}:\n    return {result}"
    exec(source, defined := {})
    tests = [f"assert {name}({', '.join(map(repr, each))}) == {defined[name](*each)!r}" for each in inputs]
    question = f"Write a function {signature} that returns {meaning}."
    return {"question": question, "kind": "code", "tests": tests, "hint": hint, "solution": f"```python\n{source}\n```"}


def splits() -> dict[str, list[dict[str, object]]]:
    rows = [problem(*task) for task in TASKS]
    return {"train": [row for number, row in enumerate(rows) if number % 4], "test": rows[::4]}


if __name__ == "__main__":
    for name, rows in splits().items():
        Path(__file__).with_name(f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
