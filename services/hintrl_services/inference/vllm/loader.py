"""Brings one replica to a version of the weights: with a patch where that is known to work, and else by a reload."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

from hintrl_services.inference.vllm.replica import ADAPTER_PREFIX, Replica, ReplicaRefusedError, weight_label
from hintrl_services.inference.vllm.sparse_disk import PatchFolder
from hintrl_services.inference.weight_store import WeightStore
from hintrl_services.inference.weights import Weights

log = logging.getLogger(__name__)

_LOADING = "hintrl:loading"


class WeightLoader:
    def __init__(self, replica: Replica, store: WeightStore, timeout: float) -> None:
        """`timeout` is the seconds that one step of loading may take."""
        self._replica, self._base, self._timeout = replica, store.base_weights, timeout
        self._patches = PatchFolder(store.scratch)
        self._patch_number = 0
        """The number of the last patch that the vLLM process was given."""
        self._last_label: tuple[str, int] | None = None
        """The label and number that this loader left, while only it has touched the replica since it reloaded it."""
        self._transfer_ready = False
        self._patches_work: bool | None = None
        """Whether patches work on this vLLM process, or None until one has been tried."""

    async def load(self, weights: Weights) -> None:
        """Loads `weights`. The replica stays paused unless that succeeds, since a failed load leaves mixed weights."""
        replica = self._replica
        adapters = await replica.fetch_model_info()
        label, self._patch_number = await replica.get_label()
        ours = (label, self._patch_number) == self._last_label
        self._last_label = None
        if not ours:
            self._patches_work = None
        await replica.wake()
        # The label changes first, so that the right label always means that the replica is running.
        await replica.set_label(_LOADING, self._patch_number)
        await self._post("/pause?mode=abort")  # which also clears the prefix cache
        if label == _LOADING:  # a patch that broke off leaves its session open, and vLLM would refuse the next
            with suppress(ReplicaRefusedError):
                await self._post("/finish_weight_update")

        wanted = self._base if weights.adapter else weights
        held = weight_label(self._base) if label.startswith(ADAPTER_PREFIX) else label
        if held != weight_label(wanted):
            follows = ours and wanted.patch_of is not None and held == weight_label(Weights(wanted.patch_of, ""))
            if follows and self._patches_work is not False:
                await self._patch(wanted)
            else:
                await self._reload(wanted)
            ours = True

        await self._post("/resume")
        for name in adapters:
            await self._post("/v1/unload_lora_adapter", lora_name=name)
        if weights.adapter:
            await self._post("/v1/load_lora_adapter", lora_name=weight_label(weights), lora_path=weights.folder)
        await replica.set_label(weight_label(weights), self._patch_number)
        self._last_label = (weight_label(weights), self._patch_number) if ours else None

    async def _reload(self, weights: Weights) -> None:
        self._transfer_ready = False
        folder = (await asyncio.to_thread(weights.flatten)).folder
        await self._post("/collective_rpc", method="reload_weights", kwargs={"weights_path": folder})

    async def _patch(self, weights: Weights) -> None:
        """Applies a patch. A process's first is compared with a reload, since vLLM maps each architecture anew."""
        try:
            await self._send_patch(weights)
            if self._patches_work:
                return
            patched = await self._checksums()
        except (ReplicaRefusedError, OSError) as error:
            self._patches_work = bool(self._patches_work)
            log.info("%s reloads the whole model, as it did not take a patch: %s", self._replica.name, error)
            await self._reload(weights)
            return
        await self._reload(weights)
        self._patches_work = bool(patched) and patched == await self._checksums()
        if not self._patches_work:
            log.warning("%s reloads the whole model from now on: a patch left it other weights", self._replica.name)

    async def _send_patch(self, weights: Weights) -> None:
        if not self._transfer_ready:
            await asyncio.to_thread(self._patches.reset, self._patch_number)
            await self._post("/init_weight_transfer_engine", init_info={"patch_dir": str(self._patches.path)})
            self._transfer_ready = True
        self._patch_number += 1
        await self._replica.set_label(_LOADING, self._patch_number)
        await asyncio.to_thread(self._patches.publish, weights, self._patch_number)
        try:
            await self._post("/start_weight_update")
            await self._post("/update_weights", update_info={"version": self._patch_number})
            await self._post("/finish_weight_update")
        finally:
            self._patches.discard(self._patch_number)

    async def _checksums(self) -> Any:
        return (await self._post("/weight_checker", action="checksum")).get("checksums")

    async def _post(self, path: str, **body: Any) -> Any:
        return await self._replica.call(path, body, self._timeout)
