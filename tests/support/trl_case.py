"""One real TRL step of HintGRPOTrainer on scripted samples, alone or under torchrun."""

import sys

import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from hintrl_client.trl_trainer import HintGRPOTrainer
from tests.support import models

PROBLEMS = [
    {"question": "easy", "answer": "1", "hint": "Unused."},
    {"question": "hard, with its own hint", "answer": "1", "hint": "CLUE one."},
    {"question": "hard, with a stored hint", "answer": "1", "hint": None},
    {"question": "hard, with no hint", "answer": "1", "hint": None},
    {"question": "hopeless", "answer": "1", "hint": "CLUE two."},
    {"question": "hard, and cut off", "answer": "1", "hint": None},
]
STORED = [PROBLEMS[2] | {"hint": "CLUE three."}]


def script(prompt, asked_before=0):
    """Every row of a rescue is different, so that a mix-up of rows would show."""
    if "easy" in prompt or ("hard" in prompt and "CLUE" in prompt):
        return [f"{len(prompt)} \\boxed{{1}}", "no, \\boxed{2}", f"{prompt.count('e')} so \\boxed{{3}}"]
    return ["\\boxed{1} ..." if "cut off" in prompt else "\\boxed{2}"] * 3


class _Scripted(GRPOTrainer):
    def _generate_single_turn(self, prompt_ids, *_):
        first = self.accelerator.process_index * len(prompt_ids)
        texts = [script(self._tokenizer.decode(ids))[(first + row) % 3] for row, ids in enumerate(prompt_ids)]
        ids = [self._tokenizer.encode(t, add_special_tokens=False) + [models.EOS] * (t[-1] != ".") for t in texts]
        return ids, None, None


class _Trainer(HintGRPOTrainer, _Scripted):
    pass


def arguments(folder, **more):
    common = {"loss_type": "grpo", "temperature": 0.9, "max_steps": 1, "logging_steps": 1, "num_generations": 3}
    quiet = {"use_cpu": True, "bf16": False, "report_to": "none", "save_strategy": "no", "disable_tqdm": True}
    return GRPOConfig(str(folder), **common | quiet | {"gradient_checkpointing": False} | more)


def dataset(rows):
    return Dataset.from_list([{"prompt": [{"role": "user", "content": row["question"]}]} | row for row in rows])


def gradient(folder, reward_url, hints_url, rows=PROBLEMS, processes=1, tokenizer=None):
    """With plain SGD at a rate of 1, that is what the step takes from the weights."""
    network = models.network(attention_dropout=0.0)
    batch = {"per_device_train_batch_size": 3 * len(rows) // processes, "shuffle_dataset": False}
    trainer = _Trainer(
        network,
        args=arguments(folder, optim="sgd", learning_rate=1.0, max_grad_norm=0, **batch),
        train_dataset=dataset(rows),
        processing_class=tokenizer or models.tokenizer(),
        reward_url=reward_url,
        hints_url=hints_url,
    )
    trainer.train()
    pairs = zip(models.network().parameters(), network.parameters(), strict=True)
    return torch.cat([(before - after).detach().flatten() for before, after in pairs]), trainer.state.log_history[0]


if __name__ == "__main__":
    found, _ = gradient(*sys.argv[1:], processes=2)
    if torch.distributed.get_rank() == 0:
        torch.save(found, f"{sys.argv[1]}/gradient.pt")
    torch.distributed.destroy_process_group()
