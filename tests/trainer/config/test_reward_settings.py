from pathlib import Path

import pytest

from hintrl import InputError, load_config
from hintrl.config.data_settings import ColumnsConfig, ReaderConfig
from hintrl.config.loading import load_task_config
from hintrl.training.resuming import check_settings

RUN = "output = 'out'\nmodel.name = 'm'\ndata.train = 'rows.jsonl'\n"
REWARD = """
[reward]
function = "checker.py:solved"
[[reward.bonus]]
name = "format"
function = "checker.py:tidy"
weight = 0.1
"""


@pytest.fixture
def load(tmp_path, monkeypatch):
    """The config is in `task`, and the working directory is `here`."""
    for folder in ("task", "here"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "checker.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    monkeypatch.chdir(tmp_path / "here")

    def load(*overrides, text=REWARD):
        (tmp_path / "task/run.toml").write_text(RUN + text)
        return load_config("../task/run.toml", overrides)

    return load


def test_a_functions_file_is_found_where_it_was_named_and_is_not_run(load, tmp_path):
    reward = load().reward
    assert reward.function == f"{tmp_path}/task/checker.py:solved"
    assert reward.bonus[0].function == f"{tmp_path}/task/checker.py:tidy"
    assert load("reward.function=checker.py:other").reward.function == f"{tmp_path}/here/checker.py:other"
    Path("checker.py").unlink()
    assert load("reward.function=checker.py:other").reward.function == f"{tmp_path}/task/checker.py:other"
    assert load("reward.function=tasks.puzzle:solved").reward.function == "tasks.puzzle:solved"
    assert not (tmp_path / "ran").exists()


def test_set_changes_adds_and_removes_bonuses(load, tmp_path):
    def bonuses(*overrides):
        return [(each.name, Path(each.function).name, each.weight) for each in load(*overrides).reward.bonus]

    assert bonuses("reward.bonus.format.weight=-2") == [("format", "checker.py:tidy", -2)]
    assert bonuses("reward.bonus.short.function=checker.py:short")[1] == ("short", "checker.py:short", 1)
    assert bonuses("reward.bonus=[{name = 'a', function = 'm:f'}]") == [("a", "m:f", 1)]
    assert bonuses("reward.bonus=[]") == []
    assert load("reward.function=").reward.function is None


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        ("[reward]\nfunction = 'checker.py'", None, "reward.function should be FILE.py:NAME"),
        ("[reward]\nfunction = 'checker.py:solved()'", None, "should be FILE.py:NAME"),
        ("[reward]\nfuncton = 'a.py:f'", None, "did you mean reward.function"),
        ("[reward.bonus]\nname = 'a'", None, "with double brackets"),
        ("[[reward.bonus]]\nname = 'a b'\nfunction = 'm:f'", None, "since it names a metric"),
        (REWARD + "wieght = 1", None, "reward.bonus.format.wieght; a bonus has name, function, weight"),
        (REWARD + "[[reward.bonus]]\nname = 'format'\nfunction = 'm:f'", None, "2 bonuses called format"),
        (REWARD, "reward.bonus.format.weight=nan", "reward.bonus.format.weight should be a finite number"),
        (REWARD, "reward.bonus.formt.weight=1", "reward.bonus.formt.function is required"),
        (REWARD, "reward.bonus.weight=1", "a bonus is set by its name"),
        (REWARD, "reward.timeout=0", "reward.timeout should be greater than 0"),
    ],
)
def test_a_mistake_is_named(load, text, override, message):
    with pytest.raises(InputError, match=message):
        load(*filter(None, [override]), text=text)


def test_a_task_needs_no_model_and_flags_win_over_its_reader(tmp_path):
    config = tmp_path / "task.toml"
    config.write_text("data = {train = 'x', kind = 'text', columns = {question = 'q', answer = 'a'}}\n" + REWARD)
    task = load_task_config(config, flags=ReaderConfig(columns=ColumnsConfig(answer="b")))
    assert (task.data.kind, task.data.columns.question, task.data.columns.answer) == ("text", "q", "b")
    config.write_text("[rewards]\nfunction = 'a.py:f'")
    with pytest.raises(InputError, match=r"did you mean reward\.function"):
        load_task_config(config)


def test_a_resume_refuses_another_function_warns_of_other_bonuses_and_lets_files_move(load, caplog):
    before, plain = load().public(), load(text="").public()
    released = {key: value for key, value in plain.items() if key != "reward"}
    check_settings(released, plain)
    check_settings(
        before, load("reward.function=checker.py:solved", "reward.bonus.format.function=checker.py:tidy").public()
    )
    assert caplog.messages == []
    for earlier, now in ((released, before), (before, plain), (before, load("reward.function=checker.py:f").public())):
        with pytest.raises(InputError, match=r"other settings: reward\.function was"):
            check_settings(earlier, now)
    check_settings(before, load("reward.bonus.format.weight=0.2").public())
    assert "'weight': 0.2}], so the remaining steps are not trained as the earlier ones were" in caplog.text
