"""A setting or a flag that nothing reads gives a warning."""

from pathlib import Path

import pytest

from hintrl.config import unread
from hintrl.config.loading import iter_settings, load_config
from tests.support.processes import hintrl, succeeded
from tests.support.runs import Project, write_jsonl

EXAMPLES = Path(__file__).parents[3] / "examples"


def warned(caplog, config, replaced=()):
    unread.warn_of_changed(config, [*unread.in_sampling(config), *unread.in_training(config, 3, replaced)])
    return [message.split()[0] for message in caplog.messages]


@pytest.mark.parametrize(
    ("setting", "ignored", "read"),
    [
        ("lora.alpha=8", [], ["lora.rank=2"]),
        ("lora.targets=['q_proj']", [], ["lora.rank=2"]),
        ("rollout.max_rows=4", ["vllm.replicas=['0']"], []),
        ("rollout.cache_tokens=999", ["services.inference_url=http://localhost:1"], []),
        ("rollout.cuda_graphs=true", ["vllm.replicas=['0']"], []),
        ("vllm.args=['--enforce-eager']", [], ["vllm.replicas=['0']"]),
        ("vllm.sleep=true", [], ["services.inference_url=http://localhost:1"]),
        ("services.weights_dir=shared", ["vllm.replicas=['0']"], ["services.inference_url=http://localhost:1"]),
        ("data.holdout_seed=1", [], ["data.holdout=2"]),
        ("eval.samples=4", [], ["data.holdout=2"]),
        ("ratio=corrected", ["method=grpo"], []),
        ("prompt.hinted={hint} {question}", ["method=ghpo"], []),
        ("prompt.prefixed={prefix} {question}", [], ["method=ghpo"]),
    ],
)
def test_a_setting_is_named_only_where_it_is_not_read(tmp_path, caplog, setting, ignored, read):
    file = Project(tmp_path, "model").config
    assert warned(caplog, load_config(file, [setting, *read])) == []
    assert warned(caplog, load_config(file, [setting, *ignored])) == [setting.partition("=")[0]]


def test_the_users_own_functions_decide_what_is_read(tmp_path, caplog):
    settings = ["method=grpo", "ratio=corrected", "data.holdout=2", "eval.extraction=math_verify"]
    config = load_config(Project(tmp_path, "model").config, settings)
    assert warned(caplog, config, {"guidance", "reward"}) == ["eval.extraction"]


@pytest.mark.parametrize("file", sorted(EXAMPLES.rglob("*.toml")), ids=lambda file: file.stem)
def test_no_example_has_such_a_setting(caplog, file):
    assert warned(caplog, load_config(file)) == []


def test_the_tables_name_only_real_settings():
    keys = {key for key, _ in iter_settings()}
    assert {*unread._NOT_FOR_EVAL, *unread._NOT_FOR_PROBES} <= keys | {key.partition(".")[0] for key in keys}


def test_the_commands_say_so(tmp_path, guesser, reward_url, hints_url):
    project = Project(tmp_path, guesser).use(reward_url=reward_url, hints_url=hints_url)
    settings = ["lora.alpha=8", "prompt.date=2030-01-01", "guidance.cold_start=3"]
    said = succeeded(project.train(*settings, flags=["--dry-run"])).stderr
    assert "lora.alpha does nothing" in said
    assert "prompt.date does nothing" in said
    assert "guidance.cold_start covers all 3 steps" in said

    file = write_jsonl(tmp_path / "ladder.jsonl", [{"question": "Q?", "answer": "77", "hint": ["Look.", "Look hard."]}])
    said = succeeded(hintrl("hints", "import", file, "--db", f"sqlite:///{tmp_path}/hints.db")).stderr
    assert "only the first is stored" in said

    options = ["--candidates", tmp_path / "missing.jsonl", "--teacher-model=m", "--set=lora.rank=2"]
    said = hintrl("hints", "select", project.config, *options).stderr
    assert "--teacher-model do nothing without --teacher N" in said
    assert "--set lora.rank does nothing here" in said
