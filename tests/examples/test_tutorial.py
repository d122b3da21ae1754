"""The tutorial's commands, on the guessing model, and with fewer steps and seeds."""

import csv
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from examples.words.generate import splits, spreadsheet
from tests.support import pretrained
from tests.support.processes import hintrl, succeeded

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/tutorial.md").read_text()


def test_the_page_quotes_its_config_and_the_spreadsheets_are_what_the_generator_writes():
    assert f"```toml\n{(ROOT / 'examples/tutorial/config.toml').read_text()}```" in PAGE
    for name, rows in splits().items():
        written = (ROOT / f"examples/tutorial/{name}.csv").read_text().splitlines()
        assert list(csv.reader(written)) == spreadsheet(rows)


def test_its_commands_lead_to_a_table_a_figure_and_a_model(tmp_path, guesser, reward_url, monkeypatch):
    config = shutil.copytree(ROOT / "examples/tutorial", tmp_path / "examples/tutorial") / "config.toml"
    text = config.read_text().replace(pretrained.NAME, str(guesser)).replace("steps = 12", "steps = 1")
    config.write_text(f"services.reward_url = '{reward_url}'\n{text}")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    printed = {}
    for line in "".join(re.findall(r"(?s)```sh\n(.*?)```", PAGE)).replace("\\\n", " ").splitlines():
        program, *words = shlex.split(line.replace(pretrained.NAME, str(guesser)).replace("0,1,2", "0"))
        if program == "hintrl":
            printed[words[words[0] == "runs"]] = succeeded(hintrl(*words)).stdout
        else:
            subprocess.run([program, *words], check=True)

    assert "All-wrong groups: 64" in printed["probe"]
    assert re.findall(r"(?m)^\| (grpo|hint-pooled) ", printed["compare"]) == ["grpo", "hint-pooled"]
    assert Path("runs/tutorial/curves.png").read_bytes().startswith(b"\x89PNG")
    assert "Give the" in printed["sql"]
    assert printed["sample"].strip()
    assert "difference" in printed["eval"]
