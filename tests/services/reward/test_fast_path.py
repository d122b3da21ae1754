from fractions import Fraction

from hypothesis import given, settings
from hypothesis import strategies as st

from hintrl_client import RewardItem, Verdict
from hintrl_services.reward import equivalence
from hintrl_services.reward.answers import triage
from hintrl_services.reward.comparison import matches

VALUES = st.one_of(
    st.integers(-2000, 2000).map(Fraction),
    st.integers(-(10**30), 10**30).map(Fraction),
    st.fractions(-50, 50, max_denominator=40),
    st.builds(lambda digits, power: digits * Fraction(10) ** power, st.integers(-9999, 9999), st.integers(-12, 12)),
)
NUDGES = st.sampled_from([0, 0, 0, 0, 1, Fraction(1, 10**3), Fraction(1, 10**6), Fraction(1, 10**9)])
DRESS = st.sampled_from(["{}"] * 6 + ["{}\\%", "\\${}", "{} \\text{{ cm}}", "{}^\\circ", "\\mathbf{{{}}}", " {} "])


@st.composite
def spellings(draw, value):
    factor, places = draw(st.integers(1, 3)), draw(st.integers(1, 9))
    top, bottom = value.numerator * factor, value.denominator * factor
    forms = [f"\\frac{{{top}}}{{{bottom}}}", f"\\dfrac{{{-top}}}{{{-bottom}}}", f"{top}/{bottom}"]
    forms += [f"{float(value):.{places}f}", f"{float(value):.{places}e}"]
    if value.denominator == 1:
        forms += [str(value), f"{int(value):,}", f"{int(value):+}", f"{int(value):05}", f"{value}.0"]
    return draw(DRESS).format(draw(st.sampled_from(forms)))


@st.composite
def pairs(draw):
    value = draw(VALUES)
    other = draw(st.sampled_from([1, 1, 1, 1, -1, 100, Fraction(1, 100)])) * value + draw(NUDGES)
    return draw(spellings(value)), draw(spellings(other))


def test_the_fast_path_never_contradicts_the_slow_one(monkeypatch):
    settled = []

    @settings(max_examples=2000, derandomize=True, deadline=None, database=None)
    @given(pairs())
    def agree(pair):
        gold, answer = pair
        outcome = triage(RewardItem(answer=gold, completion=f"\\boxed{{{answer}}}"), "boxed")
        if isinstance(outcome, Verdict):
            settled.append(outcome.status)
            with monkeypatch.context() as patch:
                patch.setattr("hintrl_services.reward.comparison.fast_equal", lambda *_: None)
                assert outcome.status == ("correct" if matches(gold, answer, equivalence) else "incorrect")

    agree()
    assert min(settled.count("correct"), settled.count("incorrect")) > 200
