"""HINT in TRL, on services that the script starts: `python examples/with_trl.py MODEL PROBLEMS.jsonl OUTPUT`"""

import sys

import torch
from datasets import load_dataset
from trl import GRPOConfig

import hintrl
from hintrl_client.trl_trainer import HintGRPOTrainer

INSTRUCTION = {"role": "system", "content": "Solve the problem, and put only the final answer in \\boxed{}."}

if __name__ == "__main__":
    model, file, output = sys.argv[1:]
    problems = load_dataset("json", data_files=file, split="train")
    problems = problems.map(lambda row: {"prompt": [INSTRUCTION, {"role": "user", "content": row["question"]}]})
    arguments = GRPOConfig(
        output,
        loss_type="grpo",  # HINT's own; TRL's default averages differently
        temperature=0.9,
        num_generations=8,
        per_device_train_batch_size=32,
        max_completion_length=40,
        max_steps=2,
        logging_steps=1,
        bf16=torch.cuda.is_available(),
        report_to="none",
    )
    with hintrl.Services() as services:
        trainer = HintGRPOTrainer(
            model,
            args=arguments,
            train_dataset=problems,
            reward_url=services.reward_url,
            hints_url=services.hints_url,
            api_key=services.api_key,
        )
        trainer.train()
