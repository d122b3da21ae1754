import re
import shlex
import subprocess
import tomllib
from pathlib import Path

import typer

import hintrl
from hintrl.cli import app, reference
from hintrl.config.loading import iter_settings
from hintrl.config.methods import METHODS
from tests.support import history, processes
from tests.support.processes import succeeded

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def test_the_configuration_page_is_what_the_settings_say():
    assert (ROOT / "docs/configuration.md").read_text() == reference.page(), "run `make docs`"
    assert "| None |" not in reference.page()


def test_the_starter_is_the_quickstart():
    files = [file for file in (ROOT / "trainer/hintrl/starter").rglob("*") if file.is_file()]
    assert [file.resolve().is_relative_to(ROOT.resolve() / "examples") for file in files] == [True] * 3


def test_the_readme_counts_the_methods():
    assert f"{len(METHODS) - 1} other methods" in (ROOT / "README.md").read_text()


def test_every_test_that_the_docs_name_exists():
    defined = {
        name for file in (ROOT / "tests").rglob("*.py") for name in re.findall(r"def (test_\w+)", file.read_text())
    }
    named = {name for page in PAGES for name in re.findall(r"`(test_\w+)`", page.read_text())}
    assert named - defined == {"test_list", "test_setup_code", "test_cases"}  # columns of data sets
    assert len(named) > 10


def test_every_link_leads_to_a_page_and_heading():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!http)([\w/.-]*)#?([\w-]*)\)", page.read_text()):
            headings = re.findall(r"(?m)^#+ (.*)", (page.parent / file if file else page).read_text(errors="ignore"))
            assert not anchor or anchor in {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}


def _blocks(language):
    return [block for page in PAGES for block in re.findall(rf"(?s)```{language}\n(.*?)```", page.read_text())]


COMMANDS = [
    shlex.split(line, comments=True) for block in _blocks("sh") for line in block.replace("\\\n", " ").splitlines()
]


def test_every_command_parses_and_sets_only_real_settings():
    ours = [words[words.index("hintrl") + 1 :] for words in COMMANDS if "hintrl" in words]
    assert len(ours) > 20
    for words in ours:
        command = typer.main.get_command(app)
        while hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        overrides = command.make_context("hintrl", words).params.get("overrides") or ()
        assert {override.partition("=")[0] for override in overrides} <= dict(iter_settings()).keys()


def test_every_setting_and_file_that_the_text_names_exists():
    text, known = "".join(page.read_text() for page in PAGES), dict(iter_settings()).keys()
    sections = "|".join({key.partition(".")[0] for key in known if "." in key})
    named = set(re.findall(rf"`((?:{sections})\.[a-z_.]+)[` ]", text))
    assert named - known == {"audit.db", "services.settings"} & named
    assert [
        p for p in re.findall(r"\b((?:examples|benchmarks|tests|trainer)/[\w/.-]*\w)", text) if not (ROOT / p).exists()
    ] == []
    assert all(f"`{name}" in (ROOT / "docs/python.md").read_text() for name in hintrl.__all__)


def test_the_map_has_every_folder_in_its_layer_and_points_at_real_names():
    page, source = (ROOT / "docs/concepts.md").read_text(), ROOT / "trainer/hintrl"
    contracts = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["importlinter"]["contracts"]
    (layers,) = [contract["layers"] for contract in contracts if contract.get("containers") == ["hintrl"]]
    expected = [(str(number), name) for number, layer in enumerate(layers) for name in layer.split(" | ") if number]
    assert re.findall(r"(?m)^\| (\d+) \| `(\w+)/`", page) == expected
    places = re.findall(r"`([\w.]+)` in `(\w+/\w+\.py)`", page)
    assert len(places) > 10
    for name, file in places:
        assert all(re.search(rf"(def|class) {part}\b", (source / file).read_text()) for part in name.split(".")), name


def test_the_puzzles_page_quotes_its_files():
    quoted = re.findall(
        r"(?s)`(examples/puzzle[\w/]*\.\w+)`[^\n]*\n\n```\w+\n(.*?)```", (ROOT / "docs/tasks.md").read_text()
    )
    assert [text in (ROOT / file).read_text() for file, text in quoted] == [True] * 3


def test_the_commands_that_read_a_run_work(tmp_path, monkeypatch):
    for name in ("demo", "code"):
        (tmp_path / "runs" / name).mkdir(parents=True)
        history.write(f"sqlite:///{tmp_path}/runs/{name}/audit.db")
    monkeypatch.chdir(tmp_path)
    readers = [words[1:] for words in COMMANDS if words[:2] in (["hintrl", "sql"], ["hintrl", "runs"])]
    readers = [words for words in readers if not {"--config", "--by", "runs/tutorial/sweep"} & {*words}]  # tested apart
    assert len(readers) >= 3
    assert all(succeeded(processes.hintrl(*words)).stdout for words in readers)


def test_the_examples_for_the_services_work(reward_url, hints_url):
    def local(text):
        return text.replace("http://127.0.0.1:8101", reward_url).replace("http://127.0.0.1:8102", hints_url)

    for block in (block for block in _blocks("python") if "import" in block):
        exec(local(block), names := {})
        assert (names["verdict"].status, names["result"].problem_id) == ("correct", "38d46ad3618826cf660df542bcf13a3b")
    (curl,) = [words for words in COMMANDS if words[:1] == ["curl"]]
    assert b'"reward":1.0' in subprocess.run([*map(local, curl), "--noproxy", "*"], capture_output=True).stdout
