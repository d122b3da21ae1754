import subprocess
import sys

from hintrl.config.loading import load_config
from hintrl.data.reader import read_problems
from tests.support.processes import hintrl, refusal, succeeded


def test_init_writes_a_config_with_its_problems_and_never_overwrites(tmp_path):
    succeeded(hintrl("init", folder := tmp_path / "new" / "my project"))
    assert not any(path.is_symlink() for path in folder.rglob("*"))
    assert len(read_problems(load_config(folder / "config.toml").data.train)) == 294
    (folder / "config.toml").write_text("mine")
    assert "exists already" in refusal(hintrl("init", folder))
    assert "cannot write" in refusal(hintrl("init", folder / "config.toml"))
    assert (folder / "config.toml").read_text() == "mine"


def test_help_imports_none_of_the_slow_libraries():
    script = (
        "import sys, hintrl.cli; print(*{'httpx', 'pydantic', 'sqlalchemy', 'numpy', 'torch'} & sys.modules.keys())"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.split() == []
