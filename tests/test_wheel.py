"""The wheel, in an empty environment outside the checkout."""

import re
import subprocess
import sys
import sysconfig
import zipfile
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest

from hintrl_client import HintClient, RewardClient
from tests.support.processes import refusal, succeeded

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]


def test_it_serves_without_torch_and_trains_with_it(tmp_path, guesser):
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    (wheel,) = tmp_path.glob("*.whl")
    roots = [ROOT / "trainer", ROOT / "services", ROOT / "clients"]
    sources = {str(p.relative_to(r)) for r in roots for p in r.rglob("*") if p.is_file() and p.suffix != ".pyc"}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info" not in name} == sources

    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    install = ["--python", tmp_path / "env", "install", "--no-compile", "--constraint", ROOT / "constraints.txt", wheel]
    subprocess.run([*PIP, *install], check=True)
    (packages,), command = tmp_path.glob("env/lib/*/site-packages"), tmp_path / "env" / "bin" / "hintrl"
    assert not (packages / "torch").exists()

    def hintrl(*arguments):
        return subprocess.run([command, *arguments], cwd=tmp_path, capture_output=True, text=True)

    @contextmanager
    def serving(name):
        with subprocess.Popen(
            [command, "serve", name, "--port=0"], cwd=tmp_path, stderr=subprocess.PIPE, text=True
        ) as process:
            try:
                yield re.search(r"http://[\d.:]+", process.stderr.readline())[0]
            finally:
                process.terminate()

    assert re.fullmatch(r"hintrl \d+\.\d+\.\d+\n", succeeded(hintrl("--version")).stdout)
    assert "the `train` extra installs it" in succeeded(hintrl("doctor")).stdout
    succeeded(hintrl("init", "mine"))
    with serving("reward") as rewards, serving("hints") as hints:
        assert RewardClient(rewards).grade([{"completion": "\\boxed{\\sqrt4}", "answer": "2"}])[0].reward == 1
        assert HintClient(hints).put([{"question": "2 + 2?", "answer": "4", "hint": "Count."}])[0].status == "stored"
    train = ["train", "mine/config.toml", f"--set=model.name={guesser}", "--set=steps=1"]
    assert "hintrl[train]" in refusal(hintrl(*train), 1)

    # This stands in for the extra. The checkout's own entry there is a .pth file, which is not followed from here.
    (packages / "extra.pth").write_text(sysconfig.get_path("purelib"))
    assert "Finished 1 steps" in succeeded(hintrl(*train)).stdout
    (packages / "extra.pth").unlink()
    succeeded(hintrl("runs", "verify"))
    with serving("dashboard") as dashboard:
        assert "quickstart" in httpx.get(dashboard).text
        assert httpx.get(f"{dashboard}/static/vendor/katex/fonts/KaTeX_Main-Regular.woff2").is_success
