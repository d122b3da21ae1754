"""The checks before a run: what they show, and what a resume takes over from them."""

import json
import shutil

import pytest

from hintrl_client import HintClient
from tests.support.processes import refusal, serve, succeeded
from tests.support.runs import PROBLEMS, Project, write_jsonl

MEASURING, SCREENING = "measuring the prompts of 10 problems", "screening the hints of 10 problems"
UNGRADABLE = {"question": "Left out?", "answer": "\\frac{1}{", "hint": "Look."}
LEAKING = {"question": "Leaking?", "answer": "3", "hint": "The answer is 3."}
ROWS = [UNGRADABLE, *PROBLEMS[:8], LEAKING, {"question": "Hinted by the store?", "answer": "77"}]
WARNING = "1 of the data's own hints fail the screen, such as that of {}, row 10: it states the answer, as 3."


@pytest.fixture(scope="module")
def project(tmp_path_factory, guesser, reward_url, hints_url):
    project = Project(tmp_path_factory.mktemp("start"), guesser).use(reward_url=reward_url, hints_url=hints_url)
    project.data = write_jsonl(project.folder / "problems.jsonl", ROWS)
    project.first = succeeded(project.train("steps=1", "prompt.max_tokens=80")).stderr
    return project


def resume(project, *settings):
    return project.train("prompt.max_tokens=80", *settings, flags=["--resume", "--dry-run"])


def work(result):
    return [activity for activity in (MEASURING, SCREENING) if activity in succeeded(result).stderr]


def test_a_first_start_names_its_work_and_warns_only_of_hints_that_it_trains_on(project):
    assert {MEASURING, SCREENING} <= set(project.first.splitlines())
    assert WARNING.format(project.data) in project.first


def test_a_resume_repeats_the_warning_and_not_the_work_even_if_the_file_has_moved(project, tmp_path):
    result = resume(project, f"data.train={shutil.copy(project.data, tmp_path)}")
    assert work(result) == []
    assert WARNING.format(tmp_path / project.data.name) in result.stderr


def test_prompts_are_measured_again_under_another_limit_or_template(project, tmp_path):
    assert "over the limit of 8 tokens" in refusal(resume(project, "rollout.max_tokens=2040"))
    template = shutil.copytree(project.model, tmp_path / "model") / "chat_template.jinja"
    assert work(resume(project, f"model.name={template.parent}")) == []
    template.write_text("{% if 'Leaking' in messages[-1].content %}{{ 'x' * 80 }}{% endif %}" + template.read_text())
    assert "1 of the prompts are over" in refusal(resume(project, f"model.name={template.parent}"))


def test_another_screen_screens_again_and_a_new_stored_hint_is_measured(project, tmp_path):
    with serve("hints", database_url=f"sqlite:///{tmp_path}/hints.db", reward_deadline=7) as hints:
        assert work(resume(project, f"services.hints_url={hints.url}")) == [SCREENING]
        HintClient(hints.url).put([ROWS[-1] | {"hint": "Think. " * 20}])
        assert "1 of the prompts are over" in refusal(resume(project, f"services.hints_url={hints.url}"))


def test_a_record_without_checks_resumes_and_gets_them(project, tmp_path):
    record = shutil.copytree(project.output, tmp_path / "out") / "run.json"
    record.write_text(json.dumps({k: v for k, v in json.loads(record.read_text()).items() if k != "checks"}))
    settings = [f"output={record.parent}", "prompt.max_tokens=80", "steps=2"]
    assert work(project.train(*settings, flags=["--resume"])) == [MEASURING, SCREENING]
    assert work(resume(project, *settings)) == []
