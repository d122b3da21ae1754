"""Damaged patches, weights and adapters, sent through the routes. The app is in this process, to see its model."""

import hashlib
import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from safetensors.numpy import save
from safetensors.torch import load_file
from safetensors.torch import save as save_tensors
from starlette.testclient import TestClient

from hintrl_services.inference import startup
from hintrl_services.inference.app import create_app
from hintrl_services.inference.settings import InferenceSettings
from tests.support import models
from tests.support.fuzzing import fuzz, mutate
from tests.support.served import bits, nudged, write_patch

DTYPES = "BOOL U8 I8 U16 I16 F16 BF16 U32 I32 F32 U64 I64 F64 C64 F8_E4M3 F8_E5M2 F8_E8M0 F4 F6_E2M3 X".split()
ODD = [0, 1, -1, 2**31, 2**32, 2**63, 2**64, 10**30, 1.5, None, "", "\ud800", [], {}, [0, 0], [2**40, 0], [1] * 70]
PIECES = [b"\x00", b"\xff", b"\xff" * 8, b"\xff\xff\xff\x7f", b"\x00\x00\xc0\x7f", b'"', b"{", b"[" * 300, b"9", b" "]


def damage_header(rng, file):
    """Changes an entry, and mostly keeps the file one that safetensors can open."""
    length = int.from_bytes(file[:8], "little")
    header = json.loads(file[8 : 8 + length])
    name = rng.choice(sorted(header.keys() - {"__metadata__"}))
    entry = header[name]
    size = entry["data_offsets"][1] - entry["data_offsets"][0]
    match rng.randrange(6):
        case 0:
            entry[rng.choice(["dtype", "shape", "data_offsets", "other"])] = rng.choice(ODD)
        case 1:
            entry["dtype"] = rng.choice(DTYPES)
            width = int("".join(filter(str.isdigit, entry["dtype"].partition("_")[0])) or 8)
            entry["shape"] = [8 * size // width]
        case 2:
            entry["shape"] = rng.choice([entry["shape"][::-1], [1] * rng.choice([1, 70]) + entry["shape"]])
        case 3:
            header[rng.choice(["", "x", "\ud800", "model." + name, name.removeprefix("model.")])] = header.pop(name)
        case 4:
            empty = {"dtype": rng.choice(DTYPES), "shape": [0, rng.choice(ODD)], "data_offsets": [0, 0]}
            header[rng.choice(["x", "lm_head.weight", "rotary_emb.inv_freq", "model." + name])] = empty
        case _:
            header["__metadata__"] = rng.choice([*ODD, {"format": "x"}, {"a": 1}])
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + file[8 + length :]


def damage(rng, file):
    if rng.random() < 0.5:
        return damage_header(rng, file)
    if rng.random() < 0.5:
        return mutate(rng, file, PIECES)
    start, piece = rng.randrange(len(file)), rng.choice([*PIECES, rng.randbytes(1)])
    return (file[:start] + piece + file[start + len(piece) :])[: len(file)]


def random_patch(rng, tensors):
    """A patch of arbitrary bits, now and then with a wrong count or a gap too far."""
    gaps = [
        rng.choices([0, 1, 7, 254, 255][: rng.choice([2, 2, 2, 2, 2, 2, 2, 5])], k=rng.randrange(4)) for _ in tensors
    ]
    lengths = np.uint32(list(map(len, gaps)))
    if rng.random() < 0.1:
        lengths[rng.randrange(len(lengths))] = rng.choice([0, 1, 2**31, 2**32 - 1])
    flat = np.uint8([gap for each in gaps for gap in each])
    count = int((flat != 255).sum())
    values = rng.choice([rng.randbytes(4 * count), np.float32([rng.random()] * count).tobytes(), b"\0"])
    return save({"lengths": lengths, "gaps": flat, "values": np.frombuffer(values, np.uint8)})


def patched(tensors, file):
    """The format of docs/sync.md, for float32 tensors of one segment each."""
    length = int.from_bytes(file[:8], "little")
    header, data = json.loads(file[8 : 8 + length]), file[8 + length :]
    lengths, gaps, values = (data[slice(*header[name]["data_offsets"])] for name in ("lengths", "gaps", "values"))
    gaps, values = iter(gaps), iter(np.frombuffer(values, "<u4"))
    result = {name: tensor.clone() for name, tensor in tensors.items()}
    for name, count in zip(sorted(result), np.frombuffer(lengths, "<u4"), strict=True):
        place = 0
        for gap in (next(gaps) for _ in range(count)):
            place += gap
            if gap < 255:
                bits(result[name])[place] = next(values)
                place += 1
    return result


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    folder, started, start = tmp_path_factory.mktemp("fuzz"), [], startup.start
    models.network().save_pretrained(folder / "model")
    models.tokenizer().save_pretrained(folder / "model")
    base = load_file(folder / "model" / "model.safetensors")

    async def remember(*arguments):
        started.extend(await start(*arguments))
        return started

    def send(name, file, claimed=None, **fields):
        digest = hashlib.sha256(file if claimed is None else claimed).hexdigest()
        assert http.put(f"/v1/weights/files/{digest}?run=r", content=file).status_code in (200, 413, 422)
        reply = http.post("/v1/weights", json={"run": "r", "version": 1, "files": {name: digest}} | fields)
        assert reply.status_code in (200, 404, 422), reply.text
        return reply.is_success

    def serves(tensors):
        held = started[1]._model.network.state_dict()
        return all(np.array_equal(bits(held[name]), bits(tensor)) for name, tensor in tensors.items())

    app = create_app(InferenceSettings(model=str(folder / "model"), precision="float32", weights_dir=folder / "store"))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(startup, "start", remember)
        with TestClient(app, "http://127.0.0.1") as http:
            yield SimpleNamespace(
                base=base,
                folder=folder,
                send=send,
                serves=serves,
                checksum=lambda: http.get("/v1/weights").json()["checksum"],
                reset=lambda: http.post("/v1/weights", json={"run": "r", "version": 0, "files": {}}).raise_for_status(),
            )


def test_a_patch_of_a_type_that_numpy_lacks_or_a_tied_head_of_another_shape_is_refused(service):
    vectors = {name: torch.zeros(4, dtype=torch.float8_e5m2) for name in ("lengths", "gaps", "values")}
    assert not service.send("patch.safetensors", save_tensors(vectors), patch_of=service.checksum())
    assert not service.send("model.safetensors", save_tensors(service.base | {"lm_head.weight": torch.ones(2, 2)}))
    assert service.serves(service.base)


@pytest.mark.fuzz
def test_a_patch_is_applied_exactly_or_changes_nothing(service):
    base, path, outcomes = service.base, service.folder / "patch", set()
    whole = write_patch(path, base, nudged(base, 0, 0.002)).read_bytes()

    def check(rng):
        file, before = random_patch(rng, base) if rng.random() < 0.4 else damage(rng, whole), service.checksum()
        in_transit = file != whole and rng.random() < 0.1
        taken = service.send("patch.safetensors", file, whole if in_transit else None, patch_of=before)
        outcomes.add(taken)
        assert not (taken and in_transit)
        expected = patched(base, file) if taken else base
        assert service.serves(expected)
        assert (service.checksum() != before) == taken
        if taken:
            undo = write_patch(path, expected, base).read_bytes()
            assert service.send("patch.safetensors", undo, patch_of=service.checksum())

    fuzz(check, 100)
    assert outcomes == {True, False}


@pytest.mark.fuzz
def test_weights_or_an_adapter_that_are_refused_change_nothing(service):
    layer, (rows, columns) = next((n, t.shape) for n, t in service.base.items() if "q_proj.weight" in n)
    layer = f"base_model.model.{layer.removesuffix('.weight')}"
    halves = {f"{layer}.lora_A.weight": torch.ones(2, columns), f"{layer}.lora_B.weight": torch.ones(rows, 2)}
    kinds = [
        ("model.safetensors", save_tensors(nudged(service.base, 1), {"format": "pt"}), {}),
        ("adapter_model.safetensors", save_tensors(halves), {"adapter": {"alpha": 1}}),
    ]

    def check(rng):
        (name, file, fields), before = rng.choice(kinds), service.checksum()
        if service.send(name, damage(rng, file), **fields):
            service.reset()
        else:
            assert service.checksum() == before
        assert service.serves(service.base)

    fuzz(check, 20)
