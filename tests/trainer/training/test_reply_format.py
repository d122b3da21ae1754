"""A run on a template whose replies have a header, and a token that closes both a thought and an answer."""

import json

from tests.support import models, templates
from tests.support.forks import start_hintrl
from tests.support.processes import succeeded
from tests.support.runs import Project, select, write_jsonl


def test_a_run_imitates_inklings_own_layout_and_saves_only_its_true_end_as_eos(tmp_path, reward_url):
    tokenizer, model = templates.tokenizer(templates.source("inkling")), tmp_path / "model"
    tokenizer.save_pretrained(model)
    models.network(vocab_size=len(tokenizer), eos_token_id=tokenizer.eos_token_id).save_pretrained(model)
    project = Project(tmp_path, model, 1).use(reward_url=reward_url)
    row = {"question": "Q?", "answer": "1", "solution": "<think>Hm.</think>So \\boxed{1}"}
    write_jsonl(tmp_path / "problems.jsonl", [row])
    succeeded(project.train("method=sft", "steps=1"))

    reply = "<|content_thinking|>Hm.<|end_message|><|message_model|><|content_text|>So \\boxed{1}<|end_message|>"
    assert select(project.output, "SELECT completion, reward FROM rollouts") == [(reply, 1)]
    saved = json.loads((project.output / "model/generation_config.json").read_text())["eos_token_id"]
    assert set(tokenizer.convert_ids_to_tokens(saved)) == {"<|content_model_end_sampling|>", "<EOS>"}
    succeeded(start_hintrl("runs", "verify", "--db", project.output).result())
