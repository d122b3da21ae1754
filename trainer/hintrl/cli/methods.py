"""`hintrl methods`."""

from hintrl.cli.options import FormatOption
from hintrl.cli.tables import print_rows


def methods(fmt: FormatOption = "table") -> None:
    """List the methods, and the guidances and objectives that they pair."""
    from hintrl.config.methods import GUIDANCES, METHODS, OBJECTIVES

    def needs(guidance: str, objective: str) -> str:
        wanted = GUIDANCES[guidance].needs
        imitates = "imitation.share" in OBJECTIVES[objective].defaults
        return "solutions" if wanted == "prefixes" or imitates else wanted or ""

    header = ["method", "guidance", "objective", "needs"]
    rows = [[name, m.guidance, m.objective, needs(m.guidance, m.objective)] for name, m in METHODS.items()]
    if fmt != "table":
        about = [f"{GUIDANCES[m.guidance].about}; {OBJECTIVES[m.objective].about}" for m in METHODS.values()]
        print_rows([*header, "about"], ([*row, text] for row, text in zip(rows, about, strict=True)), fmt)
    else:
        print_rows(header, rows)
        for title, table in (("guidance.name", GUIDANCES), ("objective.name", OBJECTIVES)):
            print()
            print_rows([title, "is"], [[name, entry.about] for name, entry in table.items()])
        print("\nEither half can be replaced, as in --set method=rpg-urkl --set guidance.name=hint.")
