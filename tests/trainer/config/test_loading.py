import re
import traceback

import pytest

from hintrl.config.loading import load_config
from hintrl_client import InputError
from tests.support.groups import make_config

MINIMAL = 'output = "out"\nepochs = 2\nmodel.name = "org/model"\ndata.train = "train.jsonl"\n'


@pytest.fixture
def load(tmp_path):
    def load(*overrides, text=MINIMAL, encoding="utf-8"):
        (tmp_path / "run.toml").write_text(text, encoding=encoding)
        return load_config(tmp_path / "run.toml", overrides)

    return load


def test_an_override_takes_the_type_of_its_setting(load):
    config = load(
        *("optimizer.lr=3e-5", "rollout.temperature=1", "output=2024", "method=grpo", "learner.offload=true"),
        *(
            "prompt.system=Box it: \\boxed{}",
            "prompt.template_args.enable_thinking=false",
            "learner.zero_stage=1",
        ),
    )
    assert (config.optimizer.lr, config.rollout.temperature, config.output) == (3e-5, 1.0, "2024")
    assert (config.method, config.learner.offload, config.learner.zero_stage) == ("grpo", True, 1)
    assert config.prompt.system == "Box it: \\boxed{}"
    assert config.prompt.template_args == {"enable_thinking": False}


def test_steps_on_the_command_line_replace_epochs_and_an_empty_value_unsets(load):
    assert (load("steps=3").steps, load("steps=3").epochs) == (3, None)
    assert load("audit.url=", text=MINIMAL + 'audit.url = "sqlite:///a.db"').audit.url is None


def test_an_input_beside_the_config_is_found_from_anywhere(load, tmp_path):
    assert load().data.train == "train.jsonl"
    (tmp_path / "train.jsonl").touch()
    assert load().data.train == str(tmp_path / "train.jsonl")
    assert load("data.train=train.jsonl").data.train == "train.jsonl"
    (tmp_path / "a.xlsx").touch()
    assert load(text=MINIMAL.replace("train.jsonl", "a.xlsx@Week 1")).data.train == f"{tmp_path}/a.xlsx@Week 1"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_config_saved_on_windows_reads_the_same(load, encoding):
    text = f"{MINIMAL}prompt.system = 'Give Zoë the angle in °.'\n"
    assert load(text=text.replace("\n", "\r\n"), encoding=encoding) == load("prompt.system=Give Zoë the angle in °.")


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("rollout.temprature=1", "unknown key rollout.temprature; did you mean rollout.temperature?"),
        ("lr=1", "did you mean optimizer.lr?"),
        ("optimiser.lr=1", "did you mean optimizer.lr?"),
        ("rollout.top_p=0.9", "rollout.top_p is refused: it would sample from another distribution"),
        ("rollout.group_size=1", "rollout.group_size should be greater than or equal to 2 (got 1)"),
        ("rollout.temperature=0", "rollout.temperature should be greater than 0"),
        ("optimizer.lr=nan", "optimizer.lr should be a finite number"),
        ("steps=many", "steps should be a valid integer (got 'many')"),
        ("ratio=other", "'plain', 'corrected' or 'conditioned'"),
        ("optimizer.updates=999", "more than rollout.prompts"),
        ("prompt.hinted=Do {question}", "prompt.hinted must contain {hint}"),
        ("services.reward_url=localhost:1", "http://HOST:PORT"),
        ("model=gpt2", "model should be a table"),
        ("output.folder=x", "output is a value"),
        ("steps=1\nseed=2", "steps should be a valid integer"),
        ("data.encoding=ansi", "data.encoding should name an encoding of text"),
        ("prompt.system=caf\udce9", "a byte that is not UTF-8"),
        pytest.param("seed=0x" + "f" * 5000, "too large a number", id="huge"),
        pytest.param("data.eval=" + "[" * 5000, "nested too deeply", id="deep value"),
        pytest.param("a." * 5000 + "a=1", "nested too deeply", id="deep key"),
        ("steps", "not of the form key=value"),
    ],
)
def test_a_bad_setting_is_named(load, override, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(override)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('output = "out"', "model.name is required; data.train is required"),
        (MINIMAL + "steps = 3", "steps or epochs, not both"),
        (MINIMAL + "[rollout", "not valid TOML"),
        (MINIMAL + 'prompt.system = "Use \\boxed{}"', "prompt: system has a control character"),
        (MINIMAL + 'prompt.system = "Use \\sqrt"', "single quotes"),
        pytest.param(MINIMAL + "a = " + "[" * 5000, "nested too deeply", id="deep value"),
        pytest.param(MINIMAL + "data.eval = " + "[" * 50 + "]" * 50, "nested too deeply", id="deep list"),
        pytest.param(MINIMAL + "a." * 100_000 + "a = 1", "nested too deeply", id="deep key"),
        pytest.param("#" * 2**21, "limit of 1 MB", id="huge"),
    ],
)
def test_a_bad_file_is_explained(load, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        load(text=text)


@pytest.mark.parametrize("override", ["vllm.args=--api-key sesame", "audit=redis://u:sesame@h", "redis://u:sesame@h"])
def test_no_secret_is_in_the_message_about_a_bad_setting(load, override):
    with pytest.raises(InputError) as raised:
        load(override)
    assert "sesame" not in "".join(traceback.format_exception(raised.value))


def test_the_stored_config_holds_no_password(load):
    config = load(
        "audit.url=postgresql://me:hun@ter2@db/runs?password=hunter3",
        "services.reward_url=http://a:hunter4@h",
    )
    assert "ter" not in str([config.public()["audit"], config.public()["services"]])


def test_no_secret_is_in_the_settings_that_are_stored():
    config = make_config(
        audit__url="postgresql://me:sesame@db/audit?sslpassword=sesame",
        services__reward_url="https://sesame@rewards:8101",
        vllm__command="env HF_TOKEN=sesame vllm serve --hf-token sesame",
        vllm__args=["--api-key", "sesame", "sesame2", "--max-num-batched-tokens", "9", "--api-key=sesame"],
    )
    assert "sesame" not in str(config.public())
    assert config.public()["vllm"]["args"][3:5] == ["--max-num-batched-tokens", "9"]
