"""Warms up a worker's job, on import, in the process that workers are forked from.

The parser builds its tables, and SymPy imports its parts, on first use. That takes seconds, and must neither
count against an answer's deadline nor be repeated by each new worker.
"""

import gc

from hintrl_services.reward.equivalence import equal
from hintrl_services.reward.jobs import Job, grade

for _gold, _answer in (
    ("\\frac{3\\sqrt{2}}{4} - 1.5", "-\\frac{3}{2} + \\frac{\\sqrt{18}}{4}"),
    ("(x + 1)^2", "x^{2} + 2x + 1"),
    ("y = 2x - \\pi", "2x - y - \\pi = 0"),
    ("5! - 3i", "120 - 3i"),
    ("\\sqrt{1/m}", "\\frac{1}{\\sqrt{m}}"),
    ("\\sin^2 x + \\log_2 8", "4 - \\cos(x)^2"),
):
    equal(_gold, _answer)
grade(Job("math_verify", "1", "The final answer is $\\boxed{1}$."))
gc.freeze()  # or each worker's first collection would go through all of this, and copy its pages
