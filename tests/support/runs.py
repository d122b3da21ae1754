"""Small runs of `hintrl train` on the guessing model."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file

from hintrl.audit.query import locate, query
from tests.support.forks import start_hintrl
from tests.support.processes import free_port, torchrun

# The guesser boxes a digit below 4, so it can never get the last problem right.
PROBLEMS = [{"question": f"Problem {n}?", "answer": str(n % 4), "hint": f"Clue {'abcdefgh'[n]}."} for n in range(8)]
PROBLEMS += [{"question": "Beyond reach?", "answer": "77"}]
# Each step then has every problem three times. That no group of it is mixed has a chance of 0.44 ** 24, or 3e-9.
MANY = 27
# With this epsilon Adam follows the gradient's scale, and does not magnify its rounding.
LINEAR_ADAM = ["optimizer.eps=0.1", "optimizer.lr=0.01"]

CONFIG = """
steps = 3
output = '{folder}/out'
model.name = '{model}'
data.train = 'problems.jsonl'
prompt.system = 'Box it.'
optimizer.lr = 1e-3

[rollout]
prompts = {prompts}
group_size = 3
max_tokens = 6
"""


ROLLOUTS = """SELECT step, slot, stage, sample, completion, reward, advantage
              FROM rollouts r JOIN rollout_groups g ON g.id = r.group_id ORDER BY 1, 2, 3, 4"""


def weights(folder):
    tensors = {name: tensor for file in folder.glob("*.safetensors") for name, tensor in load_file(file).items()}
    return torch.cat([tensor.flatten() for _, tensor in sorted(tensors.items())])


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def select(db, statement):
    return query(locate(str(db)), statement).rows


@dataclass
class Project:
    folder: Path
    model: Path
    prompts: int = 6
    """A test that needs a rescue, or a mixed group in every step, takes MANY."""

    def __post_init__(self):
        self.config, self.output = self.folder / "run.toml", self.folder / "out"
        self.config.write_text(CONFIG.format(folder=self.folder, model=self.model, prompts=self.prompts))
        write_jsonl(self.folder / "problems.jsonl", PROBLEMS)

    def arguments(self, *overrides):
        return ["train", str(self.config), *(part for override in overrides for part in ("--set", override))]

    def train(self, *overrides, flags=(), **variables):
        return self.start(*overrides, flags=flags, **variables).result()

    def start(self, *overrides, flags=(), prelude="", **variables):
        return start_hintrl(*self.arguments(*overrides), *flags, prelude=prelude, **variables)

    def launch(self, launcher, *overrides, flags=()):
        """On two ranks."""
        module = ["hintrl", *self.arguments(*overrides), *flags]
        if launcher == "torchrun":
            command = torchrun("-m", *module)
        else:
            options = ["--num_accelerators=2", "--master_addr=127.0.0.1", f"--master_port={free_port()}"]
            command = [Path(sys.executable).with_name(launcher), *options, "--module", *module]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)

    def use(self, **urls):
        """Shared services spare each run the start of its own."""
        self.config.write_text(
            "".join(f"services.{name} = '{url}'\n" for name, url in urls.items()) + self.config.read_text()
        )
        return self


NO_SYNC = """
from hintrl.sampling.remote import RemoteSampler
sync = RemoteSampler.sync
async def only_at_first(self, version):
    if version == 0:
        await sync(self, version)
RemoteSampler.sync = only_at_first
"""
"""A prelude under which the sampler never gets new weights."""

NO_MODEL = """
from hintrl.sampling import standalone
standalone.load_model = None
"""
"""A prelude under which a command outside training fails if it loads a model's weights."""
