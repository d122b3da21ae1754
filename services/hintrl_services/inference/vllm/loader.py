"""Brings one replica to a version of the weights: with a patch where that is proven to work, and else by a reload."""

import asyncio
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from hintrl_services.inference.vllm.replica import ADAPTED, Replica, ReplicaRefusedError, label_of
from hintrl_services.inference.vllm.sparse_disk import PatchFolder
from hintrl_services.inference.weights import Weights

log = logging.getLogger(__name__)

_UNSURE = "hintrl:loading"


class WeightLoader:
    def __init__(self, replica: Replica, original: Weights, scratch: Path, seconds: float) -> None:
        """`original` is the base model, and `seconds` what one step of loading may take."""
        self._replica, self._original, self._seconds = replica, original, seconds
        self._patches = PatchFolder(scratch)
        self._number = 0
        """Of the last patch that the vLLM process was given."""
        self._left_at: tuple[str, int] | None = None
        """Its label and number, as long as only this loader has touched it since a reload by this loader."""
        self._transfer_is_current = False
        self._takes_patches: bool | None = None
        """None until the process has been tried."""

    async def load(self, weights: Weights) -> None:
        """The replica stays paused unless this succeeds, because a failed load leaves mixed weights."""
        replica, adapters = self._replica, await self._replica.meet()
        label, self._number = found = await replica.label()
        ours, self._left_at = found == self._left_at, None
        if not ours:
            self._takes_patches = None
        await replica.wake()
        await replica.set_label(_UNSURE, self._number)  # first, so that the right label always means that it runs
        await self._post("/pause?mode=abort")  # which also clears the prefix cache
        if label == _UNSURE:  # a patch that broke off leaves its session open, and vLLM would refuse the next
            with suppress(ReplicaRefusedError):
                await self._post("/finish_weight_update")

        wanted = self._original if weights.adapter else weights
        held = label_of(self._original) if label.startswith(ADAPTED) else label
        if held != label_of(wanted):
            follows = ours and wanted.patch_of is not None and held == label_of(Weights(wanted.patch_of, ""))
            await (self._patch(wanted) if follows and self._takes_patches is not False else self._reload(wanted))
            ours = True

        await self._post("/resume")
        for name in adapters:
            await self._post("/v1/unload_lora_adapter", lora_name=name)
        if weights.adapter:
            await self._post("/v1/load_lora_adapter", lora_name=label_of(weights), lora_path=weights.folder)
        await replica.set_label(label_of(weights), self._number)
        self._left_at = (label_of(weights), self._number) if ours else None

    async def _reload(self, weights: Weights) -> None:
        self._transfer_is_current = False
        folder = (await asyncio.to_thread(weights.flatten)).folder
        await self._post("/collective_rpc", method="reload_weights", kwargs={"weights_path": folder})

    async def _patch(self, weights: Weights) -> None:
        """A process's first patch is checked against a reload, since vLLM maps patches anew for each architecture."""
        try:
            await self._send_patch(weights)
            if self._takes_patches:
                return
            patched = await self._checksums()
        except (ReplicaRefusedError, OSError) as error:
            self._takes_patches = self._takes_patches or False
            log.info("%s reloads the whole model, as it did not take a patch: %s", self._replica.name, error)
            await self._reload(weights)
            return
        await self._reload(weights)
        self._takes_patches = bool(patched) and patched == await self._checksums()
        if not self._takes_patches:
            log.warning("%s reloads the whole model from now on: a patch left it other weights", self._replica.name)

    async def _send_patch(self, weights: Weights) -> None:
        if not self._transfer_is_current:
            await asyncio.to_thread(self._patches.start_again, self._number)
            await self._post("/init_weight_transfer_engine", init_info={"patch_dir": str(self._patches.path)})
            self._transfer_is_current = True
        self._number += 1
        await self._replica.set_label(_UNSURE, self._number)
        await asyncio.to_thread(self._patches.publish, weights, self._number)
        try:
            await self._post("/start_weight_update")
            await self._post("/update_weights", update_info={"version": self._number})
            await self._post("/finish_weight_update")
        finally:
            self._patches.discard(self._number)

    async def _checksums(self) -> Any:
        return (await self._post("/weight_checker", action="checksum")).get("checksums")

    async def _post(self, path: str, **body: Any) -> Any:
        return await self._replica.call(path, body, self._seconds)
