"""The format of patches, and what the service makes of a long chain of them."""

import asyncio
import json
import re
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_core import to_json
from safetensors.numpy import save_file as save_arrays
from safetensors.torch import load_file, save_file
from starlette.exceptions import HTTPException

from hintrl_client import WeightUpdate
from hintrl_engine.model.loading import load_network
from hintrl_services.inference.base_checkpoint import BaseCheckpoint
from hintrl_services.inference.builtin_backend import BuiltinBackend
from hintrl_services.inference.patches import SEGMENT, Patch
from hintrl_services.inference.tensor_files import read_headers
from hintrl_services.inference.weight_store import WeightStore
from tests.support.families import save_family
from tests.support.served import bits, nudged, sha256, write_patch

LONG = 2 * SEGMENT + 7
EDGES = [0, 1, 254, 255, 256, 509, 510, 511, SEGMENT - 1, SEGMENT, 2 * SEGMENT, LONG - 1]


@pytest.fixture(scope="module")
def zeros(tmp_path_factory):
    tensors = {"long": torch.zeros(LONG, dtype=torch.bfloat16), "b": torch.zeros(3, 5), "a": torch.zeros(0)}
    save_file(tensors, file := tmp_path_factory.mktemp("zeros") / "model.safetensors")
    return tensors, read_headers([file]), file.with_name("patch")


@settings(deadline=None, max_examples=50)
@given(
    st.sets(st.sampled_from(EDGES) | st.integers(0, LONG - 1)),
    st.sets(st.integers(0, 14)),
    st.sampled_from([1.5, -0.0, float("nan")]),
)
def test_a_patch_has_exactly_the_bits_that_changed(zeros, long, short, value):
    before, headers, path = zeros
    after, changed = {name: tensor.clone() for name, tensor in before.items()}, {"long": long, "b": short}
    for name, indices in changed.items():
        after[name].view(-1)[sorted(indices)] = value
    patch = Patch(write_patch(path, before, after), headers)
    assert {name: (indices.tolist(), values.tolist()) for name, indices, values in patch} == {
        name: (sorted(indices), bits(after[name])[sorted(indices)].tolist())
        for name, indices in changed.items()
        if indices
    }


@pytest.mark.parametrize(
    ("lengths", "gaps", "values", "cause"),
    [
        ([1, 0, 0, 0], [15], 4, "past the end of b"),
        ([0, 0, 0, 2], [255, 0], 2, "past the end of long"),
        ([1, 0, 0, 0], [14], 2, "call for 4"),
        ([1, 0, 0, 0], [14], 6, "call for 4"),
        ([2, 0, 0, 0], [14], 4, "do not fit"),
        ([1, 0, 0], [14], 4, "do not fit"),
        ([1, 0, 0, 0], [14], 4 * LONG, "larger than"),
        ([[1, 0, 0, 0]], [14], 4, "three vectors"),
    ],
)
def test_a_patch_that_does_not_fit_is_refused(zeros, lengths, gaps, values, cause):
    _, headers, path = zeros
    save_arrays({"lengths": np.uint32(lengths), "gaps": np.uint8(gaps), "values": np.ones(values, np.uint8)}, path)
    with pytest.raises(HTTPException, match=cause):
        Patch(path, headers)


def test_an_update_that_is_no_patch_has_only_the_keys_that_every_service_knows():
    update = WeightUpdate(run="ours", version=1, files={})
    assert set(json.loads(to_json(update))) == {"run", "version", "files", "folder", "adapter"}


def test_an_adapter_of_qwen3_5s_text_half_reaches_vllm_under_the_checkpoints_names(tmp_path):
    store = WeightStore(
        tmp_path / "store", tmp_path, BaseCheckpoint.load(str(save_family("qwen3_5", tmp_path / "base")))
    )
    halves = {"lora_A.weight": torch.randn(4, 32), "lora_B.weight": torch.randn(48, 4)}
    file = tmp_path / "adapter_model.safetensors"
    save_file({f"base_model.model.model.layers.0.mlp.up_proj.{name}": half for name, half in halves.items()}, file)
    update = WeightUpdate(run="ours", version=1, files={file.name: sha256(file)}, folder=".", adapter={"alpha": 4})
    served = load_file(Path(store.assemble(update, store.base_weights).folder, file.name))
    layer = "base_model.model.model.language_model.layers.0.mlp.up_proj"
    torch.testing.assert_close(served, {f"{layer}.{name}": half for name, half in halves.items()})


def chain(tmp_path, family, count):
    """Yields the store, each version that it assembles, and the tensors that this should have."""
    base = BaseCheckpoint.load(str(save_family(family, tmp_path / "base")))
    store = WeightStore(tmp_path / "store", tmp_path, base)
    weights, tensors = store.base_weights, load_file(base.folder / "model.safetensors")
    yield store, weights, tensors
    for version in range(1, count + 1):
        changed = nudged({name: t for name, t in tensors.items() if not re.search("vis|mtp|modal", name)}, version)
        file = write_patch(tmp_path / "patch.safetensors", tensors, tensors := tensors | changed)
        files = {file.name: sha256(file)}
        update = WeightUpdate(run="ours", version=version, files=files, folder=".", patch_of=weights.checksum)
        weights = store.assemble(update, weights)
        yield store, weights, tensors


def test_a_long_chain_takes_bounded_room_and_flattens_to_the_very_file_of_a_full_sync(tmp_path):
    sizes = []
    for store, weights, tensors in chain(tmp_path, "llama", 40):
        store.save_current(weights)
        store.prune(weights)
        sizes.append(sum(path.stat().st_size for path in (tmp_path / "store").rglob("*") if path.is_file()))
        save_file(tensors, whole := tmp_path / "whole.safetensors", {"format": "pt"})
    assert max(sizes) < 1.5 * whole.stat().st_size
    assert store.load_current() == weights
    assert sha256(Path(weights.flatten().folder, "model.safetensors")) == sha256(whole)


@pytest.mark.parametrize(
    ("family", "precision", "in_place"),
    [
        ("qwen2", "bfloat16", True),
        ("qwen3_5_moe", "float32", True),
        ("gemma3", "bfloat16", True),
        ("qwen3_moe", "bfloat16", False),
    ],
)
def test_the_built_in_engine_holds_the_bits_of_a_full_load_after_patches(tmp_path, family, precision, in_place):
    async def serve():
        backend = None
        for _, weights, _ in chain(tmp_path, family, 3):
            backend = backend or BuiltinBackend(BaseCheckpoint.load(weights.folder), precision)
            await backend.load(weights)
        return backend._model.network, weights

    served, weights = asyncio.run(serve())
    assert (weights.flattened_if_written() == weights) == in_place
    fresh = load_network(weights.flatten().folder, served.dtype)

    assert all(torch.equal(served.state_dict()[name], tensor) for name, tensor in fresh.state_dict().items())
