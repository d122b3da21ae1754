import pytest
from hypothesis import given
from hypothesis import strategies as st

from hintrl.dashboard.text import by_token, with_maths


@pytest.mark.parametrize(
    ("text", "formulas"),
    [
        (r"Let $x^2$ and \(y\) be \[z\] or $$w$$.", ["x^2", "y", "z", "w"]),
        (r"So \boxed{\frac{1}{2}}.", [r"\boxed{\frac{1}{2}}"]),
        (r"\begin{align*}a&=b\\[2pt]c\end{align*}", [r"\begin{align*}a&=b\\[2pt]c\end{align*}"]),
        (r"It costs $5, and $6-$7 later, or \$8 and \$9.", []),
        ("$a$ ```sh\necho $b$ '```' \\(c\\)\n``` $d$, `$e$` and ``$f$''", ["a", "d", "f"]),
        ("Cut off: ```python\nprint('$a$')", []),
        (r"$\$5$ and an open \boxed{1", [r"\$5"]),
        ("$15 ... 15$, $15 or 15$, in US$, and then CA$, but $2 + 3$", ["2 + 3"]),
        (
            r"\( 50% + 10\% \) \boxed{2 1/2} \boxed{ice cream}",
            [r" 50\% + 10\% ", r"\boxed{2\ 1/2}", r"\boxed{ice\ cream}"],
        ),
        (r"$\frac 1 2 + \sin x + x_ 1$ $5 \text{ red hats}$", [r"\frac 1 2 + \sin x + x_ 1", r"5 \text{ red\ hats}"]),
        (r"$\color{white}x$ $\phantom{x}$ $a\kern-1em b$ $\def\a{b}$ \boxed{2^10} \boxed{{1, 2}} \boxed{~5} $$ $$", []),
        (r"\( x \in {1, 2, 3} \) \boxed{2^1.5} \boxed{\sqrt16} $\sqrt2 + \sqrt{16}$", [r"\sqrt2 + \sqrt{16}"]),
        (r"$180 - \angle ABC = x^2 y$", [r"180 - \angle ABC = x^2 y"]),
        (r"$1{,}000 + x_{i,j} + \{1, 2\}$", [r"1{,}000 + x_{i,j} + \{1, 2\}"]),
    ],
)
def test_formulas_are_found_and_prices_are_left(text, formulas):
    assert [part.tex for part in with_maths(text) if part.tex is not None] == formulas


@given(
    st.lists(st.sampled_from(["$", "$$", "\\", "[", "]", "\\boxed{", "}", "a", " ", "1", "`", "```", "\n"])).map(
        "".join
    )
)
def test_no_character_is_lost_or_doubled(text):
    assert "".join(part.source for part in with_maths(text)) == text
    assert "".join(span.text for span in by_token(text, ["a", "\ufffd", "$"], [0, 0, 0])) == text


def test_tokens_that_share_a_character_share_a_span():
    spans = by_token("So π!", [" So", " \ufffd", "\ufffd", "!", "</s>"], [0.1, -1, -2.5, 2, -0.5])
    expected = [("So", 0.1, 0), (" π", -3.5, 3), ("!", 2, -2), ("", -0.5, 1)]
    assert [(span.text, span.log_ratio, span.shade) for span in spans] == expected
