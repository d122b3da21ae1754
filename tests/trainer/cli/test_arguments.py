import pytest
import typer
from typer.core import TyperGroup, TyperOption
from typer.testing import CliRunner

from hintrl.cli import app
from tests.support.processes import hintrl


def options(command=None, path=()):
    command = command or typer.main.get_command(app)
    yield from ((path, option) for option in command.params if isinstance(option, TyperOption))
    for name, inner in command.commands.items() if isinstance(command, TyperGroup) else ():
        yield from options(inner, (*path, name))


def test_every_option_of_one_value_is_refused_when_it_is_repeated():
    command = typer.main.get_command(app)
    single = [(path, option) for path, option in options() if not option.multiple and not option.is_flag]
    assert len(single) > 50
    for path, option in single:
        with pytest.raises(typer.BadParameter, match="given 2 times"):
            command.main([*path, option.opts[0], "1", option.opts[-1], "2"], "hintrl", standalone_mode=False)


def test_the_refusal_names_the_option_and_nothing_runs(tmp_path):
    result = hintrl("sql", "--db", tmp_path, "SELECT 1", f"--db={tmp_path}")
    assert (result.returncode, result.stdout, "'--db'" in result.stderr) == (2, "", True)


def test_a_list_or_a_flag_may_be_repeated_and_so_may_a_value_that_looks_like_an_option():
    arguments = ["serve", "reward", "--db", "a", "--db", "b", "--allow-no-key", "--allow-no-key", "--host", "--host"]
    assert "--db is for the dashboard" in CliRunner().invoke(app, arguments).output
