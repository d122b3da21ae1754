"""A run on problems with system turns and earlier exchanges, from the hint store to its verification."""

import json

from hintrl.config.data_settings import ReaderConfig
from hintrl.config.prompt_settings import PromptConfig
from hintrl.data.reader import read_problems
from hintrl_client import problem_id
from tests.support.faults import says, scripted_teacher
from tests.support.forks import start_hintrl
from tests.support.processes import hintrl, succeeded
from tests.support.runs import Project, select, write_jsonl

# The guesser never answers 77, so every problem is tried again with its hint. Only earlier turns tell them apart.
EARLIER = {
    "Clue a.": [("system", "Use base nine.")],
    "Clue b.": [("system", "Use base ten.")],
    "Clue c.": [("user", "Pick <|end|> a number."), ("assistant", "Done.")],
    "Clue d.": [],
}
ROWS = [
    {"prompt": [{"role": role, "content": text} for role, text in [*turns, ("user", "And then?")]], "answer": "77"}
    for turns in EARLIER.values()
]
OPENINGS = [
    "s:Box it.\n\nUse base nine.",
    "s:Box it.\n\nUse base ten.",
    "s:Box it.<|end|><|user|>u:Pick <|end|> a number.<|end|><|user|>a:Done.",
    "s:Box it.",
]
STATEMENTS = [
    "System: Use base nine.\n\nUser: And then?",
    "System: Use base ten.\n\nUser: And then?",
    "User: Pick <|end|> a number.\n\nAssistant: Done.\n\nUser: And then?",
    "And then?",
]


def test_earlier_turns_reach_the_model_and_identify_the_problem_everywhere(tmp_path, guesser, reward_url, hints_url):
    project = Project(tmp_path, guesser, 4).use(reward_url=reward_url, hints_url=hints_url)
    data = write_jsonl(tmp_path / "problems.jsonl", ROWS)
    hinted = write_jsonl(
        tmp_path / "hints.jsonl", [row | {"hint": hint} for row, hint in zip(ROWS, EARLIER, strict=True)]
    )
    succeeded(hintrl("hints", "import", hinted, "--url", hints_url))
    succeeded(project.train("steps=1"))

    query = "SELECT problem_id, rollout_prompt, policy_prompt FROM rollout_groups WHERE stage = 2"
    prompt = "<s><|user|>{}<|end|><|user|>u:And then?{}<|end|><|user|>a:".format
    assert set(select(project.output, query)) == {
        (problem_id(statement), prompt(opening, f"\nHint: {hint}"), prompt(opening, ""))
        for statement, opening, hint in zip(STATEMENTS, OPENINGS, EARLIER, strict=True)
    }
    options = ["--data", data, "--db", tmp_path / "eval", f"--set=services.reward_url={reward_url}"]
    succeeded(start_hintrl("eval", project.output, *options).result())
    for audit in (project.output, tmp_path / "eval"):
        assert {question for (question,) in select(audit, "SELECT question FROM problems")} == set(STATEMENTS)
        assert succeeded(start_hintrl("runs", "verify", "--db", audit).result()).stdout.split()[-1] == "0"


def test_a_teacher_sees_the_earlier_turns_and_the_written_file_keeps_them(tmp_path):
    data, store = write_jsonl(tmp_path / "problems.jsonl", ROWS), f"sqlite:///{tmp_path}/hints.db"
    with scripted_teacher(lambda asked, _: says("Nine." if "base nine" in asked else "Other.")) as teacher:
        succeeded(hintrl("hints", "generate", data, "--db", store, "-o", tmp_path / "out.jsonl", **teacher.variables))
    written = read_problems(str(tmp_path / "out.jsonl"), ReaderConfig())
    assert [(p.statement, p.hint) for p in written] == list(zip(STATEMENTS, ["Nine.", *["Other."] * 3], strict=True))
    exported = map(json.loads, succeeded(hintrl("hints", "export", "--db", store)).stdout.splitlines())
    assert {row["problem_id"] for row in exported} == {problem.id for problem in written}

    with scripted_teacher(lambda *_: says("\\boxed{77}")) as teacher:
        succeeded(hintrl("data", "curate", data, "-o", tmp_path / "kept.jsonl", "--samples=1", **teacher.variables))
    chats = [[(turn["role"], turn["content"]) for turn in body["messages"]] for body in teacher.bodies if body]
    instruction = PromptConfig().system
    assert len(chats) == 4
    assert [("system", f"{instruction}\n\nUse base nine."), ("user", "And then?")] in chats
    assert [("system", instruction), *EARLIER["Clue c."], ("user", "And then?")] in chats
