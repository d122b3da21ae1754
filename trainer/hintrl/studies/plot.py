"""Draws each arm's mean over its seeds, in a band from the lowest seed to the highest."""

import io
import math
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import matplotlib as mpl
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, PercentFormatter

from hintrl.runtime.terminal import printable
from hintrl.studies.arms import Arm, runs_of
from hintrl.studies.curves import HELD_OUT, Axis, accuracy_names, over_seeds

_COLUMNS = 3
_LABELS = {"step": "step", "tokens": "sampled tokens", "time": "minutes of training"}
# Users' names stay text, where a $ would begin a formula, and can be searched for in a PDF or an SVG.
_STYLE: Any = {
    "text.parse_math": False,
    "svg.fonttype": "none",
    "pdf.fonttype": 42,
    "axes.grid": True,
    "grid.alpha": 0.3,
}


def plot(arms: Mapping[str, Arm], by: str, names: Sequence[str], axis: Axis, window: int, ending: str) -> bytes:
    """Returns a figure with a panel for each measure. `window` smooths the metrics, and never an accuracy."""
    accuracies = accuracy_names(runs_of(arms))
    columns, rows = min(_COLUMNS, len(names)), math.ceil(len(names) / _COLUMNS)
    lines = [{"color": f"C{number}", "linestyle": dashes} for dashes in ("-", "--", ":") for number in range(10)]
    styles: dict[str, Any] = dict(zip(arms, cycle(lines), strict=False))
    with mpl.rc_context(_STYLE):
        figure = Figure((4.2 * columns + 1.8, 3.3 * rows), layout="constrained")
        for number, name in enumerate(names, 1):
            axes = figure.add_subplot(rows, columns, number)
            for value, arm in arms.items():
                if found := over_seeds(arm, name, axis, 1 if name in accuracies else window):
                    places, values = found
                    axes.plot(places, values.mean(0), marker="o" if len(places) == 1 else "", **styles[value])
                    axes.fill_between(
                        places, values.min(0), values.max(0), color=styles[value]["color"], alpha=0.15, lw=0
                    )
            axes.set(title=printable("held-out accuracy" if name == HELD_OUT else name), xlabel=_LABELS[axis])
            if name in accuracies:
                axes.yaxis.set_major_formatter(PercentFormatter(1))
            if axis == "tokens":
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        labels = [printable(f"{value[:60]} ({len(arm)})") for value, arm in arms.items()]
        handles = [Line2D([], [], **style) for style in styles.values()]
        figure.legend(handles, labels, title=f"{printable(by)} (seeds)", loc="outside right center", frameon=False)
        figure.savefig(image := io.BytesIO(), format=ending, dpi=120)
    return image.getvalue()
