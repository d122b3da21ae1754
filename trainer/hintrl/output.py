"""The run's folder."""

import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hintrl.audit.query import AUDIT_FILE
from hintrl_client import HintrlError, InputError

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase

    from hintrl_services.inference.builtin.model import CausalModel

_SETTINGS_FILE = "run.json"


def find_model(name: str) -> tuple[str, Path | None]:
    """The model that `name` stands for, and the settings of the run that made it, if one did."""
    folder = Path(name).expanduser()
    if (folder / _SETTINGS_FILE).is_file():
        if not Output(folder).model.is_dir():
            raise InputError(f"the run in {name} has not finished, and has no model yet")
        folder = Output(folder).model
    if not folder.is_dir():
        return name, None
    above = (parent / _SETTINGS_FILE for parent in folder.resolve().parents[:3])
    return str(folder), next((path for path in above if path.is_file()), None)


@dataclass(frozen=True)
class Output:
    path: Path

    @property
    def audit(self) -> Path:
        return self.path / AUDIT_FILE

    @property
    def model(self) -> Path:
        return self.path / "model"

    @property
    def best(self) -> Path:
        return self.path / "best"

    def check_free(self) -> None:
        if any(os.path.lexists(path) for path in (self.path / _SETTINGS_FILE, self.audit, self.model)):
            raise self._taken()
        nearest = next(path for path in (self.path, *self.path.absolute().parents) if os.path.lexists(path))
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(f"output {self.path}: {nearest} is not a folder that can be written to")

    def claim(self, settings: dict[str, Any]) -> None:
        """Of two runs that start on one folder at once, one is refused."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with (self.path / _SETTINGS_FILE).open("x") as file:
                json.dump(settings, file, indent=2)
        except FileExistsError as error:
            raise self._taken() from error
        except OSError as error:
            raise InputError(f"cannot write to output {self.path}: {error.strerror}") from error

    def save_model(
        self, model: "CausalModel", tokenizer: "PreTrainedTokenizerBase", stop: frozenset[int], target: Path
    ) -> None:
        """`target` appears whole or not at all."""
        from safetensors import SafetensorError
        from transformers import GenerationConfig

        network, partial = model.network, target.with_suffix(".partial")
        try:
            network.generation_config.validate(strict=True)
        except ValueError:  # transformers loads contradictory sampling defaults, but refuses to save them
            network.generation_config = GenerationConfig.from_model_config(network.config)
        # The model has learnt to end on these, so whatever serves it should stop there.
        network.generation_config.eos_token_id = sorted(stop) or None
        try:
            network.save_pretrained(partial)
            tokenizer.save_pretrained(partial)
            shutil.rmtree(target, ignore_errors=True)
            partial.rename(target)
        except (OSError, SafetensorError) as error:
            shutil.rmtree(partial, ignore_errors=True)
            raise HintrlError(f"cannot write the model to {target}: {error}") from error

    def _taken(self) -> InputError:
        return InputError(f"{self.path} already holds a run. Choose another folder with --set output=FOLDER.")
