"""The service's own copy of the weights, from which a replica can be restored at any time.

Every path here is made of checksums and checked file names, so a caller cannot reach outside the store.
"""

import asyncio
import hashlib
import json
import os
import re
import shutil
import uuid
from collections.abc import AsyncIterable
from dataclasses import asdict
from pathlib import Path

from starlette.exceptions import HTTPException

from hintrl_client import InputError
from hintrl_client.inference_wire import NEEDS_WHOLE_WEIGHTS, WeightUpdate, checksum, patched_checksum
from hintrl_engine.model_files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, BODY_PREFIX, file_sha256, strip_prefix
from hintrl_services.common.errors import ErrorWithCode, invalid
from hintrl_services.inference.base_checkpoint import BaseCheckpoint
from hintrl_services.inference.tensor_files import read_headers, rename_tensors
from hintrl_services.inference.weights import Weights, explain_disk_errors, write_model_metadata

# Past either limit the patches are flattened into a new folder, so that restoring a replica stays quick.
_MAX_PATCHES = 100
_MAX_PATCH_SHARE = 0.3


class WeightStore:
    def __init__(self, root: Path, shared: Path | None, base: BaseCheckpoint) -> None:
        self.base, self._shared = base, shared and shared.resolve()
        self.base_weights = Weights(base.checksum, str(base.folder))
        root = root.absolute() / base.checksum[:16]
        self._uploads, self._versions, self._current = root / "uploads", root / "versions", root / "current.json"
        self.scratch = root / "scratch"
        """The folder for files that a back end needs only while this process lives."""
        self._checksum_at_start: str | None = None
        try:
            shutil.rmtree(self.scratch, ignore_errors=True)
            for folder in (self._uploads, self._versions, self.scratch):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot keep weights in {root}: {error.strerror}. Set HINTRL_WEIGHTS_DIR.") from error

    def load_current(self) -> Weights:
        """Returns the weights that were being served when the service last stopped, or else the base's."""
        if not self._current.is_file():
            return self.base_weights
        recorded = json.loads(self._current.read_bytes())
        weights = Weights(**recorded | {"patches": tuple(recorded.get("patches", ()))}).flattened_if_written()
        if not all(map(os.path.exists, (weights.folder, *weights.patches))):
            return self.base_weights
        self._checksum_at_start = None if weights.checksum == self.base.checksum else weights.checksum
        return weights

    def save_current(self, weights: Weights) -> None:
        with explain_disk_errors():
            self._current.with_suffix(".new").write_text(json.dumps(asdict(weights)))
            self._current.with_suffix(".new").replace(self._current)

    def prune(self, weights: Weights) -> None:
        for path in self._versions.iterdir():
            if weights.uses(path):
                continue
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)

    def clear_uploads(self) -> None:
        for file in self._uploads.iterdir():
            file.unlink(missing_ok=True)

    async def receive(self, digest: str, chunks: AsyncIterable[bytes]) -> None:
        partial, hashed = self._uploads / f"{uuid.uuid4().hex}.partial", hashlib.sha256()
        limit = 2**20 + 8 * sum(stored.size for stored in self.base.tensors.values())  # the model in float32, twice
        try:
            with explain_disk_errors(), partial.open("wb") as file:
                room = limit - sum(f.stat().st_size for f in self._uploads.iterdir() if f.name != digest)
                async for chunk in chunks:
                    if (room := room - len(chunk)) < 0:
                        raise HTTPException(413, f"the uploads are over {limit} bytes, twice this model's size")
                    hashed.update(chunk)
                    await asyncio.to_thread(file.write, chunk)
            if hashed.hexdigest() != digest:
                raise invalid(f"the upload's SHA-256 is {hashed.hexdigest()}, and not the one in its URL")
            with explain_disk_errors():
                partial.replace(self._uploads / digest)
        finally:
            partial.unlink(missing_ok=True)

    def checksum_of(self, update: WeightUpdate) -> str:
        """Returns the checksum that the update's weights will have. An adapter's covers its scale and its base."""
        if not update.files:
            return self.base.checksum
        if update.patch_of:
            return patched_checksum(update.patch_of, *update.files.values())
        if update.adapter:
            return checksum(update.files | {"": f"{update.adapter.alpha}:{self.base.checksum}"})
        return checksum(update.files)

    def assemble(self, update: WeightUpdate, current: Weights) -> Weights:
        """Checks the update's files, and stores them as a folder that vLLM and transformers load, or as a patch."""
        new_checksum = self.checksum_of(update)
        if update.patch_of:
            return self._add_patch(update, current)
        if new_checksum == self.base.checksum:
            return Weights(new_checksum, self.base_weights.folder, False, update.run, update.version)
        if update.adapter and update.adapter.base_checksum not in (None, self.base.checksum):
            raise invalid(f"the adapter was trained on other weights than this service's {self.base.name}")
        if update.adapter and list(update.files) != [ADAPTER_WEIGHTS]:
            raise invalid(f"an adapter is one file, {ADAPTER_WEIGHTS}")
        folder = self._new_path(new_checksum)
        with explain_disk_errors():
            folder.mkdir()
            for name in update.files:
                self._fetch(update, name, folder / name)
            self._check_and_add_metadata(folder, update)
        return Weights(new_checksum, str(folder), update.adapter is not None, update.run, update.version)

    def _add_patch(self, update: WeightUpdate, current: Weights) -> Weights:
        if update.patch_of != current.checksum or current.adapter:
            raise ErrorWithCode(NEEDS_WHOLE_WEIGHTS, "the patch is for other weights than those being served")
        # A crash may have torn the files found at the start, and patches would carry that damage on.
        if current.checksum == self._checksum_at_start:
            raise ErrorWithCode(NEEDS_WHOLE_WEIGHTS, "the service has restarted since it was sent these weights")
        new_checksum, before = self.checksum_of(update), current.flattened_if_written()
        path = self._new_path(new_checksum).with_suffix(".patch")
        with explain_disk_errors():
            self._fetch(update, next(iter(update.files)), path)
            room = _MAX_PATCH_SHARE * sum(stored.nbytes for stored in self.base.tensors.values())
            if len(before.patches) >= _MAX_PATCHES or sum(map(os.path.getsize, before.patches)) > room:
                before = before.flatten()
        patches = (*before.patches, str(path))
        weights = Weights(new_checksum, before.folder, False, update.run, update.version, patches, update.patch_of)
        weights.load_last_patch()  # refuses a patch that does not fit
        return weights

    def _new_path(self, new_checksum: str) -> Path:
        return self._versions / f"{new_checksum[:16]}-{uuid.uuid4().hex[:8]}"

    def _fetch(self, update: WeightUpdate, name: str, target: Path) -> None:
        digest = update.files[name]
        if update.folder is not None:
            source = self._shared_file(update.folder, name)
            shutil.copyfile(source, target)  # not a link, so that what is checked cannot change
            if (actual := file_sha256(target)) != digest:
                raise invalid(f"the SHA-256 of {source.name} is {actual}, and not the one in the request")
        elif (self._uploads / digest).is_file():
            os.link(self._uploads / digest, target)
        else:
            raise HTTPException(404, f"{name} has not been uploaded to /v1/weights/files/{digest}")

    def _shared_file(self, folder: str, name: str) -> Path:
        if self._shared is None:
            raise invalid("this service takes only uploads: set its HINTRL_SHARED_DIR to read from a folder")
        path = Path(os.path.realpath(self._shared / folder / name))
        if not path.is_relative_to(self._shared) or not os.path.isfile(path):  # noqa: PTH113 - it raises nothing
            raise invalid(f"there is no file {folder}/{name} inside the service's shared folder")
        return path

    def _check_and_add_metadata(self, folder: Path, update: WeightUpdate) -> None:
        tensors = read_headers([folder / name for name in update.files])
        if update.adapter:
            rank, layers = self.base.check_adapter(tensors)
            rename_tensors(folder / ADAPTER_WEIGHTS, {name: self.base.adapter_name(name) for name in tensors})
            targets = f"{BODY_PREFIX}(?:{'|'.join(re.escape(strip_prefix(layer)) for layer in layers)})"
            config = {"peft_type": "LORA", "r": rank, "lora_alpha": update.adapter.alpha, "target_modules": targets}
            (folder / ADAPTER_CONFIG).write_text(
                json.dumps(config | {"base_model_name_or_path": self.base_weights.folder})
            )
            return
        self.base.check_full(tensors)
        write_model_metadata(folder, tensors, self.base.folder)
