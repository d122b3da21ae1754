"""A slow, plain training step: padded, dense logits, nothing shared and nothing skipped.

It uses none of hintrl's learner or objectives.
"""

import numpy as np
import torch

from tests.support import models
from tests.support.groups import advantages


def _logprobs(network, rows, temperature):
    """[responses, positions] log-probs, and the mask of response tokens."""
    width = max(len(prompt) + len(tokens) for prompt, tokens in rows)
    ids = torch.full((len(rows), width), models.EOS)
    real, response = torch.zeros_like(ids), torch.zeros_like(ids, dtype=torch.bool)
    for row, (prompt, tokens) in enumerate(rows):
        end = len(prompt) + len(tokens)
        ids[row, :end], real[row, :end], response[row, len(prompt) : end] = (
            torch.tensor([*prompt, *tokens.tolist()]),
            1,
            True,
        )
    logits = network(ids, attention_mask=real).logits[:, :-1] / temperature
    return logits.log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0], response[:, 1:]


def train(network, steps, config):
    """Trains `network` on each step's groups. Returns the loss and the gradient's norm of each update."""
    settings, temperature, history = config.optimizer, config.rollout.temperature, []
    adam = torch.optim.AdamW(
        [p for p in network.parameters() if p.requires_grad], eps=settings.eps, weight_decay=settings.weight_decay
    )
    for step, groups in enumerate(steps, 1):
        warm = step / settings.warmup_steps if step < settings.warmup_steps else 1
        adam.param_groups[0]["lr"] = settings.lr * warm
        used, updates = [group for group in groups if group.used], []
        for indices in np.array_split(range(len(used)), settings.updates):
            members = [(used[index], rollout) for index in indices for rollout in used[index].rollouts]
            rows = [
                (
                    group.rollout_prompt if config.ratio == "conditioned" else group.plain_prompt,
                    rollout.sample.tokens,
                )
                for group, rollout in members
            ]
            with torch.no_grad():
                old, mask = _logprobs(network, rows, temperature)
            weights = torch.ones_like(old)
            for row, (group, rollout) in enumerate(members):
                if config.objective.tis and not group.hint:
                    lag = old[row, mask[row]] - torch.tensor(rollout.sample.logprobs)
                    weights[row, mask[row]] = torch.minimum(lag.exp(), torch.tensor(2.0))
                if config.ratio == "corrected" and group.hint:
                    old[row, mask[row]] = torch.tensor(rollout.sample.logprobs)
            rewards = [[rollout.verdict.reward for rollout in used[index].rollouts] for index in indices]
            updates.append(
                (rows, old, weights, torch.tensor([a for group in rewards for a in advantages(group)])[:, None])
            )
        for rows, old, weights, advantage in updates * settings.passes:
            if not advantage.any():
                continue
            logprobs, mask = _logprobs(network, rows, temperature)
            ratio = ((logprobs - old) * mask).exp()
            per_token = -torch.minimum(ratio * advantage, ratio.clamp(0.8, 1.2) * advantage)
            loss = ((per_token * weights * mask).sum(1) / mask.sum(1)).mean()
            adam.zero_grad()
            loss.backward()
            norm = torch.nn.utils.clip_grad_norm_(network.parameters(), settings.max_grad_norm or float("inf"))
            adam.step()
            history.append((loss.item(), norm.item()))
    return history
