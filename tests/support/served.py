"""An inference service, as a test drives it over plain HTTP."""

import hashlib
import itertools
from dataclasses import dataclass
from pathlib import Path

import httpx
import torch
from safetensors.torch import load_file, save_file

from hintrl_services.inference import patches
from tests.support import models

PROMPT = [1, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50] * 12  # longer than a block of vLLM's prefix cache
_folders = itertools.count()


def sha256(file):
    return hashlib.sha256(file.read_bytes()).hexdigest()


def bits(tensor):
    return tensor.reshape(-1).view(torch.uint8).numpy().view(f"u{tensor.element_size()}")


def nudged(tensors, seed, share=0.01):
    """Copies in which that share of the elements is half as large again."""
    generator = torch.Generator().manual_seed(seed)
    return {n: torch.where(torch.rand(t.shape, generator=generator) < share, t * 1.5, t) for n, t in tensors.items()}


def write_patch(path, before, after):
    pairs = {name: (bits(before[name].clone()), bits(tensor)) for name, tensor in after.items()}
    changes = {
        name: [patches.diff_and_update(old[each], new[each]) for each in patches.segments(len(old))]
        for name, (old, new) in pairs.items()
    }
    patches.write_patch(path, changes)
    return path


@dataclass
class Driven:
    url: str
    model: Path
    shared: Path

    def __post_init__(self):
        self.http = httpx.Client(base_url=self.url, timeout=600)

    def generate(self, **fields):
        return self.http.post(
            "/v1/generate", json={"prompts": [PROMPT], "max_tokens": 4, "seed": 1, "stop": []} | fields
        )

    def samples(self, **fields):
        reply = self.generate(**fields)
        assert reply.is_success, reply.text
        return reply.json()["results"][0]["samples"]

    def tensors(self, scale=1.0):
        """The model's, with one that every output depends on scaled."""
        tensors = load_file(self.model / "model.safetensors")
        return tensors | {
            "model.layers.0.self_attn.v_proj.weight": tensors["model.layers.0.self_attn.v_proj.weight"] * scale
        }

    def write(self, tensors, name="model.safetensors"):
        (folder := self.shared / f"weights-{next(_folders)}").mkdir()
        save_file(tensors, folder / name, {"format": "pt"})
        return folder / name

    def update(self, file, version=1, run="ours", upload=False, **fields):
        body = {"run": run, "version": version, "files": {file.name: sha256(file)} if file else {}}
        if upload:
            self.http.put(
                f"/v1/weights/files/{sha256(file)}", params={"run": run}, content=file.read_bytes()
            ).raise_for_status()
        elif file:
            body["folder"] = file.parent.name
        return self.http.post("/v1/weights", json=body | fields)

    def patch(self, before, after, version=1, **fields):
        file = write_patch(self.write({}, "patch.safetensors"), before, after)
        return self.update(file, version, **{"patch_of": self.http.get("/v1/weights").json()["checksum"]} | fields)

    def error(self, network, temperature=0.7, **fields):
        """The largest distance between the service's log-probs and those of `network`."""
        errors = []
        for sample in self.samples(n=2, temperature=temperature, **fields):
            with torch.no_grad():
                expected = models.solo_logprobs(network, PROMPT, sample["token_ids"], temperature or 1)
            errors.append(float((expected - torch.tensor(sample["logprobs"])).abs().max()))
        return max(errors)
