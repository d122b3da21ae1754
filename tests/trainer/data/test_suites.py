"""The real hub loader, on local copies in the hub's columns and against a hub that fails."""

import subprocess

import pytest

from hintrl.config.data_settings import ReaderConfig
from hintrl.data.reader import read_problems
from hintrl.data.suites import SUITES, find_suites, load_benchmarks
from hintrl_client import InputError
from tests.support.faults import scripted_server
from tests.support.processes import HINTRL, dead_url, refusal
from tests.support.runs import write_jsonl

WRONG = {f"Incorrect Answer {n}": "x" * n for n in (1, 2, 3)}
COPIES = {
    "math-ai/aime24:default@test": {"id": 1, "problem": "Q", "solution": "\\boxed{204}", "url": "u"},
    "HuggingFaceH4/MATH-500:default@test": {"problem": "Q", "solution": "S", "answer": "204", "level": 1},
    "math-ai/olympiadbench:default@test": {"question": "Q", "final_answer": ["204"], "unit": None},
    "math-ai/minervamath:default@test": {"question": "Q", "answer": "204"},
    "math-ai/aime25:default@test": {"problem": "Q", "answer": 204},
    "openai/gsm8k:main@test": {"question": "Q", "answer": "S\n#### 204"},
    "allenai/ai2_arc:ARC-Challenge@test": {
        "question": "Q",
        "choices": {"text": ["x", "204"], "label": ["1", "2"]},
        "answerKey": "2",
    },
    "Idavidrein/gpqa:gpqa_diamond@train": {"Question": "Q", "Correct Answer": "204", **WRONG},
    "TIGER-Lab/MMLU-Pro:default@test": {"question": "Q", "options": ["x", "204"], "answer": "B", "answer_index": 1},
}


@pytest.fixture
def copies(tmp_path, monkeypatch):
    """`datasets` takes a folder with a hub id's name for that set. Each has a decoy split."""
    monkeypatch.chdir(tmp_path)
    for location, row in COPIES.items():
        repository, subset, split = location.replace("@", ":").split(":")
        (folder := tmp_path / repository).mkdir(parents=True)
        write_jsonl(folder / "wanted.jsonl", [row])
        write_jsonl(folder / "decoy.jsonl", [row | {key: "Decoy" for key in row if row[key] == "Q"}])
        files = f"[{{split: {split}, path: wanted.jsonl}}, {{split: other, path: decoy.jsonl}}]"
        (folder / "README.md").write_text(f"---\nconfigs:\n- config_name: {subset}\n  data_files: {files}\n---\n")


def test_every_suite_loads_from_the_hubs_columns(copies):
    benchmarks = load_benchmarks(["paper", "AIME25", "gsm8k"], ReaderConfig())
    assert [benchmark.suite for benchmark in benchmarks] == list(SUITES.values())
    for benchmark in benchmarks:
        (problem,) = benchmark.problems
        assert problem.question.startswith("Q")
        assert f"{problem.answer}) 204" in problem.question if problem.kind == "choice" else problem.answer == "204"


def test_a_hub_id_can_name_its_subset_and_split(copies):
    assert read_problems("openai/gsm8k:main@other")[0].question == "Decoy"
    with pytest.raises(InputError, match=r"no split 'train'\. Add one of @test, @other"):
        read_problems("openai/gsm8k")
    with pytest.raises(InputError, match="'nothing' not found"):
        read_problems("openai/gsm8k:nothing")


def test_the_paper_is_seven_suites_of_which_a_file_can_replace_any():
    suites = find_suites(["MATH-500=my.jsonl", "paper", "aime24=data/x.parquet"])
    assert [suite.side for suite in suites] == ["in"] * 4 + ["out"] * 3
    assert [(s.title, s.location, s.samples) for s in suites[:2]] == [
        ("AIME24", "data/x.parquet", 32),
        ("MATH-500", "my.jsonl", 1),
    ]
    with pytest.raises(InputError, match="did you mean math-500"):
        find_suites(["math5000"])


@pytest.mark.slow
def test_an_unreachable_hub_and_a_gated_set_are_explained(monkeypatch):
    def hintrl(*arguments):  # not forked, since the hub's client reads its variables when it is imported
        return subprocess.run([*HINTRL, *arguments], capture_output=True, text=True)

    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with dead_url() as url:
        monkeypatch.setenv("HF_ENDPOINT", url)
        assert "cannot get some/set from the Hugging Face hub" in refusal(hintrl("data", "convert", "some/set"), 1)
    with scripted_server(lambda *_: (401, {"error": "restricted"}, {"x-error-code": "GatedRepo"})) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        assert "gpqa is gated. Accept its terms" in refusal(hintrl("eval", "model", "--data", "gpqa-diamond"))
