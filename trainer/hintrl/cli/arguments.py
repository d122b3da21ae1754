"""Rules for the arguments of every command."""

import sys
from collections import Counter
from typing import Any

import typer
from typer.core import TyperGroup, TyperOption


def without_quoted_passwords(message: str) -> str:
    """Redacts a message if an argument holds a password, since an error quotes an argument that is out of place."""
    from hintrl_client.redaction import without_passwords

    return without_passwords(message) if any(without_passwords(word) != word for word in sys.argv) else message


class StrictGroup(TyperGroup):
    """The top command. It refuses a repeated option of which only the last would count, however deep the command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _refuse_repeats(self, args, typer.Context(self, info_name=ctx.info_name, resilient_parsing=True))
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if isinstance(message := vars(error).get("message"), str):  # a usage error, whose class typer hides
                vars(error)["message"] = without_quoted_passwords(message)
            raise


def _refuse_repeats(command: Any, args: list[str], ctx: typer.Context) -> None:
    _, rest, given = command.make_parser(ctx).parse_args(list(args))
    for option, count in Counter(given).items():
        if count > 1 and isinstance(option, TyperOption):
            plain_flag = option.is_flag and not option.secondary_opts
            if not option.multiple and not plain_flag:
                raise typer.BadParameter(f"it takes one value, and is given {count} times", ctx, option)
    if isinstance(command, TyperGroup) and rest and (inner := command.get_command(ctx, rest[0])):
        _refuse_repeats(inner, rest[1:], typer.Context(inner, ctx, rest[0], resilient_parsing=True))
