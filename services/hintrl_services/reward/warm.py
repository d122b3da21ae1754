"""Imported by the process that workers are forked from.

The parser builds its tables, and SymPy imports its parts, on first use. That takes seconds, and must neither
count against an answer's deadline nor be repeated by each new worker.
"""

from hintrl_services.reward.equivalence import matches, stock_verdict

for _gold, _answer in (
    ("\\frac{3\\sqrt{2}}{4} - 1.5", "-\\frac{3}{2} + \\frac{\\sqrt{18}}{4}"),
    ("(x + 1)^2", "x^{2} + 2x + 1"),
    ("y = 2x - \\pi", "2x - y - \\pi = 0"),
    ("(-\\infty, 1] \\cup (2, 3)", "\\{1, 2\\}"),
    ("(1, -2, 3i)", "\\begin{pmatrix} 1 \\\\ -2 \\end{pmatrix}"),
    ("1 \\le x < 5!", "[1, 120)"),
    ("\\sin^2 x + \\log_2 8", "4 - \\cos(x)^2"),
):
    matches(_gold, _answer)
stock_verdict("1", "The final answer is $\\boxed{1}$.")
