import json
from pathlib import Path

import pytest

from hintrl_client import HintClient

PLAIN = "Find the value."
CHOICE = "Which falls first?\n\nA) The feather\nB) The hammer\nC) Neither"


def reasons(url, cases):
    return HintClient(url).screen({"question": q, "answer": answer, "hint": hint} for q, answer, hint in cases)


def test_the_answer_is_found_in_any_equivalent_form(hints_url):
    forms = {
        "42": ["42", "forty-two", "Forty two", "$42$", "42.0", "\\boxed{42}", "x=42", "**42**", "４２", "(42)", "84/2"],
        "\\frac12": ["0.5", ".5", "1/2", "one half", "a half", "50%", "$\\dfrac{1}{2}$", "½", "2/4", "fifty percent"],
        "1000": ["1,000", "1 000", "a thousand", "one thousand", "10^3", "$10^{3}$", "1e3", "$1{,}000$", "\\$1,000"],
        "-7": ["-7", "−7", "negative seven", "minus 7"],
        "2\\sqrt{3}": ["$2\\sqrt3$", "√12", "2√3", "the square root of 12", "sqrt(12)"],
        "025": ["25", "twenty-five", "25 cm", "25°"],
        "4.5e33": ["$4.5\\times10^{33}$", "4.5 x 10^33"],
        "x^2+2x+1": ["$(x+1)^2$"],
        "(3, 4)": ["(3,4)"],
        "\\text{Tuesday}": ["tuesday"],
    }
    cases = [(PLAIN, answer, f"Aim for {form} in the end.") for answer, each in forms.items() for form in each]
    cases += [(CHOICE, "B", hint) for hint in ("Choose option B.", "It is (B).", "Think of the hammer.")]
    cases += [("What is 5 times 1?", "5", "The answer is 5.")]
    assert [case for case, reason in zip(cases, reasons(hints_url, cases), strict=True) if not reason] == []


def test_other_numbers_and_those_of_the_question_are_no_leak(hints_url):
    cases = [
        ("Ann has 12 pears and eats 6. How many are left?", "6", "Take the 6 eaten pears from the 12."),
        ("Ann has twelve pears and eats six. How many are left?", "6", "Take away the 6 that she ate."),
        (PLAIN, "42", "Work modulo 420, or 4.2, or 142."),
        (PLAIN, "2", "Complete the square in $x^2+2x$."),
        (PLAIN, "1", "Pair each one with its inverse."),
        (PLAIN, "2", "Compare the two sides."),
        (PLAIN, "\\frac12", "Count 1 case and then 2 more."),
        (CHOICE, "A", "A vacuum has no air resistance."),
    ]
    assert reasons(hints_url, cases) == [None] * len(cases)


def test_a_step_or_a_coincidence_is_no_leak_and_the_result_is(hints_url):
    rows = map(json.loads, (Path(__file__).parent / "labelled" / "steps.jsonl").read_text().splitlines())
    cases = [(row["question"], row["answer"], row["hint"], row["is_leak"]) for row in rows]
    cases += [
        (r"Simplify $\sqrt{50}$.", r"5\sqrt2", r"Split it as $\sqrt{25}\cdot\sqrt{2}$.", False),
        (r"Simplify $\sqrt{50}$.", r"5\sqrt2", r"It ends as $\sqrt{2} \cdot 5$.", True),
        (r"Simplify $\sqrt{50}$.", r"5\sqrt2", r"The answer is $\sqrt{25}\cdot\sqrt{2}$.", True),
        (r"Compute $\frac14 + \frac16$.", r"\frac{5}{12}", r"Rewrite it as $\frac{3}{12} + \frac{2}{12}$.", False),
        (r"Compute $\frac14 + \frac16$.", r"\frac{5}{12}", r"You get $\frac{10}{24}$.", True),
        ("Multiply 3x by x + 4.", "3x^2+12x", r"Distribute: $3x \cdot x + 3x \cdot 4$.", False),
        ("Six boxes hold seven eggs each. How many eggs?", "42", r"Work out $6 \times 7$.", True),
        ("Simplify $4ab - ab$.", "3ab", "That leaves 3ab.", True),
        ("Solve $8^x = 64$.", "2", "Use base 2 on both sides.", False),
        ("In which base is 101 five?", "2", "Use base 2.", True),
        ("Solve $12x + 6 = 42$.", "3", "Divide both sides by 3.", False),
        ("Find the least common multiple of 2 and 3.", "6", "Look among the multiples of 6.", True),
        (r"Simplify $\frac{w^3}{w^2}$.", "w", "Cancelling leaves $w$.", True),
        ("Find the line through (0, 1) and (1, 3).", "y=2x+1", "It is $2x - y + 1 = 0$.", True),
    ]
    found = reasons(hints_url, [case[:3] for case in cases])
    assert [case for case, reason in zip(cases, found, strict=True) if bool(reason) != case[3]] == []


@pytest.mark.parametrize(("part", "misses", "false_alarms"), [("development", 0, 0), ("held_out", 7, 2)])
def test_errors_on_the_model_labelled_set_are_those_in_the_docs(hints_url, part, misses, false_alarms):
    rows = list(map(json.loads, (Path(__file__).parent / "labelled" / f"{part}.jsonl").read_text().splitlines()))
    found = reasons(hints_url, [(row["question"], row["answer"], row["hint"]) for row in rows])
    wrong = [row["leak"] for row, reason in zip(rows, found, strict=True) if bool(reason) != row["leak"]]
    assert (len(rows), wrong.count(True), wrong.count(False)) == (120, misses, false_alarms)
