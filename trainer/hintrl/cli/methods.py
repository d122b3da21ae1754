"""`hintrl methods`."""

from typing import Annotated

import typer

from hintrl.cli.tables import Format, print_rows


def methods(form: Annotated[Format, typer.Option("--format")] = Format.TABLE) -> None:
    """List the methods, and the guidances and objectives that they pair."""
    from hintrl.config.methods import GUIDANCES, METHODS, OBJECTIVES

    def needs(guidance: str, objective: str) -> str:
        own = GUIDANCES[guidance].needs
        return "solutions" if own == "prefixes" or "imitation.share" in OBJECTIVES[objective].defaults else own or ""

    rows = [
        [name, m.guidance, m.objective, needs(m.guidance, m.objective)]
        + [f"{GUIDANCES[m.guidance].about}; {OBJECTIVES[m.objective].about}"] * (form is not Format.TABLE)
        for name, m in METHODS.items()
    ]
    print_rows(["method", "guidance", "objective", "needs", "about"][: len(rows[0])], rows, form)
    if form is Format.TABLE:
        for title, table in (("guidance.name", GUIDANCES), ("objective.name", OBJECTIVES)):
            print()
            print_rows([title, "is"], [[name, entry.about] for name, entry in table.items()], form)
        print("\nEither half can be replaced, as in --set method=rpg-urkl --set guidance.name=hint.")
