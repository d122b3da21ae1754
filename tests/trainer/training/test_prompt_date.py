"""A chat template that writes the date gets one date for a whole run, whatever the clock says."""

import json
import re
import shutil

import pytest

from tests.support.forks import start_hintrl
from tests.support.processes import refusal, succeeded
from tests.support.runs import Project, select

# Each look at the clock, hintrl's or transformers', finds a later day.
CLOCK = """
import datetime, itertools, types
import hintrl.evaluation.standalone, hintrl.rollout.prompts, transformers.utils.chat_template_utils as templates
days = (datetime.date({year}, 1, 1) + datetime.timedelta(n) for n in itertools.count())
clock = types.SimpleNamespace(today=lambda: next(days), now=lambda: next(days))
templates.datetime = clock
hintrl.rollout.prompts.datetime = hintrl.evaluation.standalone.datetime = types.SimpleNamespace(date=clock)
"""


@pytest.fixture
def project(tmp_path, guesser, reward_url, hints_url):
    template = shutil.copytree(guesser, tmp_path / "model") / "chat_template.jinja"
    template.write_text("{{ strftime_now('%Y-%m-%d') }}" + template.read_text())
    return Project(tmp_path, template.parent).use(reward_url=reward_url, hints_url=hints_url)


def train(project, year, *settings):
    return project.start(*settings, flags=["--auto-resume"], prelude=CLOCK.format(year=year)).result()


def dates(project):
    rows = select(project.output, "SELECT step, rollout_prompt FROM rollout_groups")
    return sorted({(step, re.search(r"[\d-]{10}", prompt)[0]) for step, prompt in rows})


def test_a_run_keeps_its_first_date_and_so_does_its_evaluation(project, tmp_path, reward_url):
    succeeded(train(project, 2030, "steps=1"))
    succeeded(train(project, 2031, "steps=2"))
    assert dates(project) == [(1, "2030-01-01"), (2, "2030-01-01")]
    assert "prompt.date was '2030-01-01'" in refusal(train(project, 2031, "prompt.date=2031-05-05"))

    def evaluate(model, year):
        options = ["--data", tmp_path / "problems.jsonl", "--limit=1", "--max-tokens=4", "--db", tmp_path / "eval"]
        options.append(f"--set=services.reward_url={reward_url}")
        return succeeded(start_hintrl("eval", model, *options, prelude=CLOCK.format(year=year)).result()).stderr

    assert "already" not in evaluate(project.model, 2032)
    assert "already" in evaluate(project.model, 2033)
    evaluate(project.output, 2034)
    stored = select(tmp_path / "eval", "SELECT config FROM runs ORDER BY id")
    assert [json.loads(config)["prompt"]["date"][:4] for (config,) in stored] == ["2032", "2030"]


def test_a_run_that_stored_no_date_resumes_and_keeps_that_days(project):
    succeeded(train(project, 2030, "steps=1"))
    manifest = json.loads((file := project.output / "run.json").read_text())
    del manifest["settings"]["prompt"]["date"]
    file.write_text(json.dumps(manifest))
    succeeded(train(project, 2031, "steps=2"))
    assert dates(project)[-1] == (2, "2031-01-01")
    assert json.loads(file.read_text())["settings"]["prompt"]["date"] == "2031-01-01"
