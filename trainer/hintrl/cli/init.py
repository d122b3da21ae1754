"""`hintrl init`."""

import os
import shlex
import shutil
from pathlib import Path
from typing import Annotated

from typer import Argument

_STARTER = Path(__file__).parents[1] / "starter"


def init(folder: Annotated[Path, Argument(metavar="DIR")]) -> None:
    """Write a commented config and sample problems to start from. No file is overwritten."""
    from hintrl_client import InputError

    copies = {folder / file.relative_to(_STARTER): file for file in sorted(_STARTER.rglob("*")) if file.is_file()}
    if taken := [target for target in copies if os.path.lexists(target)]:
        raise InputError(f"{taken[0]} exists already. Give another folder.")
    try:
        for target, file in copies.items():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from error
    print(f"Wrote a config and sample problems. Next:\n  cd {shlex.quote(str(folder))}\n  hintrl train config.toml")
