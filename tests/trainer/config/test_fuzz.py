"""Any config and any `--set` give settings that can be stored, or a message."""

import json
from contextlib import suppress
from pathlib import Path

import pytest

from hintrl.config.loading import iter_settings, load_config, load_sampling_config
from hintrl_client import InputError
from tests.support.fuzzing import fuzz, mutate

CONFIGS = [path.read_text() for path in sorted((Path(__file__).parents[3] / "examples").glob("*.toml"))]
KEYS = [key for key, _ in iter_settings()]
KEYS += sorted({key.rpartition(".")[0] for key in KEYS})
VALUES = (
    "0 1 -1 2 0.5 1e308 1e-320 nan inf true True none hint grpo ladder 9223372036854775807 2024-01-01 12:00:00 [] {} "
    "[1] ['a'] [[]] [{}] {a=1} {name=[]} {name={}} '' \"' {question} {hint} {0} { http://h:1 http://[ sqlite:// ~x a=b"
).split()
PIECES = [*"\"'[]{}=.,#\\\n\t\0 a1é\udce9", "'''", "0x", "a.", "\\u0000", *VALUES]


def any_override(rng):
    override = f"{rng.choice(KEYS)}={rng.choice(VALUES)}"
    return mutate(rng, override, PIECES) if rng.random() < 0.3 else override


@pytest.mark.fuzz
def test_any_config_gives_settings_or_a_message(tmp_path):
    def check(rng):
        path, text = tmp_path / "run.toml", rng.choice(CONFIGS)
        overrides = [any_override(rng) for _ in range(rng.randint(0, 2))]
        if rng.random() < 0.3:
            text = mutate(rng, text, PIECES) if rng.random() < 0.6 else f"{any_override(rng)}\n{text}"
        path.write_bytes(text.encode(rng.choice(["utf-8"] * 5 + ["utf-16", "cp1252"]), "replace"))
        with suppress(InputError):
            stored = json.dumps({"settings": load_config(path, overrides).public()}, allow_nan=False)
            (path := tmp_path / "run.json").write_text(mutate(rng, stored, PIECES, 1), errors="replace")
        with suppress(InputError):
            assert load_sampling_config(path, "org/model", overrides).model.name == "org/model"

    fuzz(check, 200)
