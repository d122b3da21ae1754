"""Says where a model comes from. It imports neither torch nor transformers."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hintrl_client import InputError


@dataclass(frozen=True)
class ModelSource:
    name: str
    """A folder, or an id on the Hugging Face hub."""
    revision: str | None = None
    trust_remote_code: bool = False
    moved_base: str | None = None
    """For an adapter, where its base is now, if that is no longer where the adapter says."""

    @classmethod
    def of(cls, model: "NameOrSource") -> "ModelSource":
        return cls(model) if isinstance(model, str) else model

    @property
    def options(self) -> dict[str, Any]:
        """The keywords for transformers' `from_pretrained`."""
        return {"revision": self.revision or "main", "trust_remote_code": self.trust_remote_code}

    def __str__(self) -> str:
        return f"{self.name}@{self.revision}" if self.revision else self.name


NameOrSource = str | ModelSource
"""A plain name stands for the main revision, whose own code is not run."""


def model_of_run(name: str) -> str:
    """Returns the final model of the run in the folder `name`. Any other name is returned as it is."""
    run = Path(os.path.expanduser(name))  # noqa: PTH111 - Path's own raises for an unknown user
    if os.path.isfile(run / "config.json"):  # noqa: PTH113 - Path's own raises for a name that is too long
        return name
    try:
        is_finished = json.loads((run / "run.json").read_bytes())["finished_steps"] is not None
    except OSError:
        return name
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        raise InputError(f"cannot read {run / 'run.json'}. Give a model in that run, such as {run}/model.") from error
    if not (model := run / "model").is_dir():
        raise InputError(f"the run in {name} has no model yet. Give one of its checkpoints.")
    if not is_finished:
        newest = max(run.glob("checkpoints/step-*"), default="one of its checkpoints")
        raise InputError(
            f"the run in {name} is not finished, and {model} is from before it was resumed. "
            f"Give that folder or {newest}, or finish the run with --resume."
        )
    return str(model)
