"""Small runs of `hintrl train` on the guessing model."""

import json
from dataclasses import dataclass
from pathlib import Path

from hintrl.audit.query import locate, query
from tests.support.processes import hintrl

# The guesser boxes a digit below 4, so it can never get the last problem right.
PROBLEMS = [{"question": f"Problem {n}?", "answer": str(n % 4), "hint": f"Clue {'abcdefgh'[n]}."} for n in range(8)]
PROBLEMS += [{"question": "Beyond reach?", "answer": "77"}]

CONFIG = """
steps = 3
output = '{folder}/out'
model.name = '{model}'
data.train = 'problems.jsonl'
prompt.system = 'Box it.'
optimizer.lr = 1e-3

[rollout]
prompts = 6
group_size = 3
max_tokens = 6
"""


def write_jsonl(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def select(db, statement):
    with query(locate(str(db)), statement) as result:
        return list(result.rows)


@dataclass
class Project:
    folder: Path
    model: Path

    def __post_init__(self):
        self.config, self.output = self.folder / "run.toml", self.folder / "out"
        self.config.write_text(CONFIG.format(folder=self.folder, model=self.model))
        write_jsonl(self.folder / "problems.jsonl", PROBLEMS)

    def arguments(self, *overrides):
        return ["train", str(self.config), *(part for override in overrides for part in ("--set", override))]

    def train(self, *overrides, flags=(), **variables):
        return hintrl(*self.arguments(*overrides), *flags, **variables)
