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
from hintrl_engine.model_files import ADAPTER_CONFIG, ADAPTER_WEIGHTS, BODY_PREFIX, plain_name
from hintrl_services.common.errors import NamedRefusal, invalid
from hintrl_services.inference.base_model import BaseModel
from hintrl_services.inference.tensor_files import read_headers, rename_tensors
from hintrl_services.inference.weights import Weights, describe_model, explain_disk_errors

_CHUNK_BYTES = 2**22
# Past either limit the patches are flattened into a new folder, so that restoring a replica stays quick.
_MOST_PATCHES = 100
_MOST_PATCH_SHARE = 0.3


class WeightStore:
    def __init__(self, root: Path, shared: Path | None, base: BaseModel) -> None:
        self._base, self._shared = base, shared and shared.resolve()
        self.original = Weights(base.checksum, str(base.folder))
        root = root.absolute() / base.checksum[:16]
        self._uploads, self._versions, self._record = root / "uploads", root / "versions", root / "current.json"
        self.scratch = root / "scratch"
        """For files that a back end needs only while this process lives."""
        self._recalled: str | None = None
        # Room for the base model in float32, twice over.
        self._upload_limit = 2**20 + 8 * sum(stored.size for stored in base.tensors.values())
        try:
            shutil.rmtree(self.scratch, ignore_errors=True)
            for folder in (self._uploads, self._versions, self.scratch):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot keep weights in {root}: {error.strerror}. Set HINTRL_WEIGHTS_DIR.") from error

    def recall(self) -> Weights:
        """What was being served when the service last stopped."""
        if not self._record.is_file():
            return self.original
        recorded = json.loads(self._record.read_bytes())
        weights = Weights(**recorded | {"patches": tuple(recorded.get("patches", ()))}).shortest()
        if not all(map(os.path.exists, (weights.folder, *weights.patches))):
            return self.original
        self._recalled = None if weights.checksum == self._base.checksum else weights.checksum
        return weights

    def record(self, weights: Weights) -> None:
        with explain_disk_errors():
            self._record.with_suffix(".new").write_text(json.dumps(asdict(weights)))
            self._record.with_suffix(".new").replace(self._record)

    def keep_only(self, weights: Weights) -> None:
        for path in self._versions.iterdir():
            if weights.needs(path):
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
        try:
            with explain_disk_errors(), partial.open("wb") as file:
                room = self._upload_limit - sum(f.stat().st_size for f in self._uploads.iterdir() if f.name != digest)
                async for chunk in chunks:
                    if (room := room - len(chunk)) < 0:
                        raise HTTPException(
                            413, f"the uploads are over {self._upload_limit} bytes, twice this model's size"
                        )
                    hashed.update(chunk)
                    await asyncio.to_thread(file.write, chunk)
            if hashed.hexdigest() != digest:
                raise invalid(f"the upload's SHA-256 is {hashed.hexdigest()}, and not the one in its URL")
            with explain_disk_errors():
                partial.replace(self._uploads / digest)
        finally:
            partial.unlink(missing_ok=True)

    def identify(self, update: WeightUpdate) -> str:
        """The checksum that the update's weights will have. An adapter's covers its scale and its base."""
        if not update.files:
            return self._base.checksum
        if update.patch_of:
            return patched_checksum(update.patch_of, *update.files.values())
        return checksum(
            update.files | ({"": f"{update.adapter.alpha}:{self._base.checksum}"} if update.adapter else {})
        )

    def assemble(self, update: WeightUpdate, current: Weights) -> Weights:
        """Check the update's files, and make of them a folder that vLLM and transformers load, or one more patch."""
        identity = self.identify(update)
        if update.patch_of:
            return self._add_patch(update, current)
        if identity == self._base.checksum:
            return Weights(identity, self.original.folder, False, update.run, update.version)
        if update.adapter and update.adapter.base_checksum not in (None, self._base.checksum):
            raise invalid(f"the adapter was trained on other weights than this service's {self._base.name}")
        if update.adapter and list(update.files) != [ADAPTER_WEIGHTS]:
            raise invalid(f"an adapter is one file, {ADAPTER_WEIGHTS}")
        folder = self._new_path(identity)
        with explain_disk_errors():
            folder.mkdir()
            for name in update.files:
                self._fetch(update, name, folder / name)
            self._describe(folder, update)
        return Weights(identity, str(folder), update.adapter is not None, update.run, update.version)

    def _add_patch(self, update: WeightUpdate, current: Weights) -> Weights:
        if update.patch_of != current.checksum or current.adapter:
            raise NamedRefusal(NEEDS_WHOLE_WEIGHTS, "the patch is for other weights than those being served")
        if current.checksum == self._recalled:  # a crash may have torn its files, and patches would carry that on
            raise NamedRefusal(NEEDS_WHOLE_WEIGHTS, "the service has restarted since it was sent these weights")
        identity, before = self.identify(update), current.shortest()
        path = self._new_path(identity).with_suffix(".patch")
        with explain_disk_errors():
            self._fetch(update, next(iter(update.files)), path)
            room = _MOST_PATCH_SHARE * sum(stored.nbytes for stored in self._base.tensors.values())
            if len(before.patches) >= _MOST_PATCHES or sum(map(os.path.getsize, before.patches)) > room:
                before = before.flatten()
        patches = (*before.patches, str(path))
        weights = Weights(identity, before.folder, False, update.run, update.version, patches, update.patch_of)
        weights.last_patch()  # which refuses one that does not fit
        return weights

    def _new_path(self, identity: str) -> Path:
        return self._versions / f"{identity[:16]}-{uuid.uuid4().hex[:8]}"

    def _fetch(self, update: WeightUpdate, name: str, target: Path) -> None:
        digest = update.files[name]
        if update.folder is not None:
            self._copy(self._shared_file(update.folder, name), target, digest)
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

    @staticmethod
    def _copy(source: Path, target: Path, digest: str) -> None:
        """A copy and not a link, so that what was checked cannot change."""
        hashed = hashlib.sha256()
        with source.open("rb") as reader, target.open("wb") as writer:
            while chunk := reader.read(_CHUNK_BYTES):
                hashed.update(chunk)
                writer.write(chunk)
        if hashed.hexdigest() != digest:
            raise invalid(f"the SHA-256 of {source.name} is {hashed.hexdigest()}, and not the one in the request")

    def _describe(self, folder: Path, update: WeightUpdate) -> None:
        tensors = read_headers([folder / name for name in update.files])
        if update.adapter:
            rank, layers = self._base.check_adapter(tensors)
            rename_tensors(folder / ADAPTER_WEIGHTS, {name: self._base.adapter_name(name) for name in tensors})
            targets = f"{BODY_PREFIX}(?:{'|'.join(re.escape(plain_name(layer)) for layer in layers)})"
            config = {"peft_type": "LORA", "r": rank, "lora_alpha": update.adapter.alpha, "target_modules": targets}
            (folder / ADAPTER_CONFIG).write_text(json.dumps(config | {"base_model_name_or_path": self.original.folder}))
            return
        self._base.check_full(tensors)
        describe_model(folder, tensors, self._base.folder)
