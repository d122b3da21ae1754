"""The service's own copy of the weights, from which a replica can be restored at any time.

Every path here is made of checksums and checked file names, so a caller cannot reach outside the store.
"""

import asyncio
import hashlib
import json
import math
import os
import shutil
import uuid
from collections.abc import AsyncIterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from starlette.exceptions import HTTPException

from hintrl_client import InputError
from hintrl_client.inference_wire import WeightUpdate, checksum
from hintrl_services.common.errors import invalid
from hintrl_services.inference.base_model import BaseModel, read_headers
from hintrl_services.inference.model_files import ADAPTER_CONFIG, ADAPTER_WEIGHTS

_CHUNK_BYTES = 2**22


@dataclass(frozen=True)
class Weights:
    checksum: str
    folder: str
    adapter: bool = False
    run: str | None = None
    version: int = 0


@contextmanager
def _disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HTTPException(507, f"the service cannot store the weights: {error.strerror or error}") from error


class WeightStore:
    def __init__(self, root: Path, shared: Path | None, base: BaseModel) -> None:
        self._base, self._shared = base, shared and shared.resolve()
        self.original = Weights(base.checksum, str(base.folder))
        root = root.absolute() / base.checksum[:16]
        self._uploads, self._versions, self._record = root / "uploads", root / "versions", root / "current.json"
        # Room for the base model in float32, twice over.
        self._upload_limit = 2**20 + 8 * sum(math.prod(stored.shape) for stored in base.tensors.values())
        try:
            for folder in (self._uploads, self._versions):
                folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"cannot keep weights in {root}: {error.strerror}. Set HINTRL_WEIGHTS_DIR.") from error

    def recall(self) -> Weights:
        """What was being served when the service last stopped."""
        weights = Weights(**json.loads(self._record.read_bytes())) if self._record.is_file() else self.original
        return weights if Path(weights.folder).is_dir() else self.original

    def record(self, weights: Weights) -> None:
        with _disk():
            self._record.with_suffix(".new").write_text(json.dumps(asdict(weights)))
            self._record.with_suffix(".new").replace(self._record)

    def keep_only(self, weights: Weights) -> None:
        for folder in self._versions.iterdir():
            if str(folder) != weights.folder:
                shutil.rmtree(folder, ignore_errors=True)

    def clear_uploads(self) -> None:
        for file in self._uploads.iterdir():
            file.unlink(missing_ok=True)

    async def receive(self, digest: str, chunks: AsyncIterable[bytes]) -> None:
        partial, hashed = self._uploads / f"{uuid.uuid4().hex}.partial", hashlib.sha256()
        try:
            with _disk(), partial.open("wb") as file:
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
            with _disk():
                partial.replace(self._uploads / digest)
        finally:
            partial.unlink(missing_ok=True)

    def identify(self, update: WeightUpdate) -> str:
        """The checksum that the update's weights will have. An adapter's covers its scale and its base."""
        if not update.files:
            return self._base.checksum
        return checksum(
            update.files | ({"": f"{update.adapter.alpha}:{self._base.checksum}"} if update.adapter else {})
        )

    def assemble(self, update: WeightUpdate) -> Weights:
        """Check the update's files, and make of them a folder that vLLM and transformers load."""
        identity = self.identify(update)
        if identity == self._base.checksum:
            return Weights(identity, self.original.folder, False, update.run, update.version)
        if update.adapter and update.adapter.base_checksum not in (None, self._base.checksum):
            raise invalid(f"the adapter was trained on other weights than this service's {self._base.name}")
        if update.adapter and list(update.files) != [ADAPTER_WEIGHTS]:
            raise invalid(f"an adapter is one file, {ADAPTER_WEIGHTS}")
        folder = self._versions / f"{identity[:16]}-{uuid.uuid4().hex[:8]}"
        with _disk():
            folder.mkdir()
            for name, digest in update.files.items():
                if update.folder is not None:
                    self._copy(self._shared_file(update.folder, name), folder / name, digest)
                elif (self._uploads / digest).is_file():
                    os.link(self._uploads / digest, folder / name)
                else:
                    raise HTTPException(404, f"{name} has not been uploaded to /v1/weights/files/{digest}")
            self._describe(folder, update)
        return Weights(identity, str(folder), update.adapter is not None, update.run, update.version)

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
            config = {"peft_type": "LORA", "r": rank, "lora_alpha": update.adapter.alpha, "target_modules": layers}
            (folder / ADAPTER_CONFIG).write_text(json.dumps(config | {"base_model_name_or_path": self.original.folder}))
            return
        self._base.check_full(tensors)
        shutil.copyfile(self._base.folder / "config.json", folder / "config.json")
        index = {"metadata": {}, "weight_map": {name: stored.file for name, stored in tensors.items()}}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
