"""Reads data sets on the Hugging Face hub, and folders that are copies of one."""

import logging
from pathlib import Path
from typing import Any

import datasets

from hintrl.data.files.arrow import BATCH_ROWS, arrow_rows, columns_to_read
from hintrl.data.rows import Request, Rows
from hintrl_client import HintrlError, InputError

_LOCAL_COPY = "A local copy works too: give its path, or NAME=PATH for a suite."


def hub_rows(request: Request, repository: str, subset: str | None, split: str | None) -> Rows:
    loaded = _load(repository, subset)
    splits = loaded if isinstance(loaded, dict) else {split or request.split: loaded}
    chosen = split or (next(iter(splits)) if len(splits) == 1 else request.split)
    if chosen not in splits:
        raise InputError(f"{repository} has no split {chosen!r}. Add one of @{', @'.join(splits)} to its name.")
    table = splits[chosen].select_columns(columns_to_read(request, splits[chosen].data.schema))
    return arrow_rows(request, table.with_format("arrow").iter(BATCH_ROWS))


def _load(repository: str, subset: str | None) -> Any:
    datasets.disable_progress_bars()
    for library in ("datasets", "huggingface_hub"):
        logging.getLogger(library).setLevel(logging.ERROR)
    folder = Path(repository).expanduser()
    try:
        if (folder / "state.json").is_file() or (folder / "dataset_dict.json").is_file():
            return datasets.load_from_disk(str(folder))
        return datasets.load_dataset(str(folder) if folder.is_dir() else repository, subset)
    except Exception as error:  # the library, the hub's client and its HTTP client share no error class
        raise _explain_failure(repository, error) from error


def _explain_failure(repository: str, error: Exception) -> HintrlError:
    cause = " ".join(str(error).split())[:300]
    if Path(repository).expanduser().is_dir():
        return InputError(f"cannot read the folder {repository} as a data set: {cause}")
    if "gated" in cause.lower():
        advice = f"Accept its terms at https://huggingface.co/datasets/{repository}, then run `hf auth login`"
        return InputError(f"{repository} is gated. {advice} or set HF_TOKEN. {_LOCAL_COPY}")
    if isinstance(error, ValueError):
        return InputError(f"cannot load {repository} (a subset is named as {repository}:SUBSET): {cause}")
    if isinstance(error, FileNotFoundError):
        return InputError(
            f"{repository} is no file here, and the Hugging Face hub did not supply it ({cause}). {_LOCAL_COPY}"
        )
    return HintrlError(f"cannot get {repository} from the Hugging Face hub ({cause}). {_LOCAL_COPY}")
