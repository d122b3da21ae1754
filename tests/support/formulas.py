"""Each method's loss as its paper writes it, a response at a time. It uses nothing of hintrl's."""

import math
from dataclasses import dataclass

import torch


@dataclass
class Row:
    lp: torch.Tensor
    lo: torch.Tensor
    advantage: float
    role: str = "sampled"
    reference: torch.Tensor = None
    entropy: torch.Tensor = None
    affinity: float = 1.0
    divergence: torch.Tensor = 0.0

    @property
    def w(self):
        return (self.lp - self.lo).exp()


def ppo(w, a, low, high):
    return torch.maximum(-w * a, -w.clamp(1 - low, 1 + high) * a)


def dual(w, a):
    return ppo(w, a, 0.2, 0.28) if a >= 0 else ppo(w, a, 0.2, 0.28).clamp(max=-10 * a)


def sequence_mean(parts):
    return torch.stack([part.mean() for part in parts]).mean()


def token_mean(parts):
    return torch.cat(parts).mean()


def distillation(student, teacher, mix, top=100):
    """From two [tokens, vocabulary] distributions, in float64."""
    order = teacher.argsort(-1, descending=True)
    s, t = (each.double().gather(-1, order) for each in (student, teacher))
    if s.shape[-1] > top:
        s, t = (torch.cat([each[:, :top], each[:, top:].sum(-1, keepdim=True)], -1) for each in (s, t))

    def kl(p, q):
        return (p * (p / q).log()).sum(-1)

    m = (1 - mix) * s + mix * t
    return kl(t, s) if mix == 0 else kl(s, t) if mix == 1 else (1 - mix) * kl(s, m) + mix * kl(t, m)


def _rpg(method, row, beta):
    w, divergence = row.w, method.rpartition("-")[2]
    if "reinforce" not in method:
        p = {"fkl": -w.log(), "rkl": w * w.log(), "ufkl": w - w.log() - 1, "urkl": w * w.log() - w + 1}[divergence]
        return dual(w, row.advantage) + beta * p.clamp(-10, 10)
    w = w.detach()
    k = {"fkl": 1, "rkl": -w * (w.log() + 1), "ufkl": 1 - w, "urkl": -w * w.log()}[divergence]
    a = row.advantage + beta * k / w
    gate = ((a >= 0) & (w < 1.28)) | ((a < 0) & (w > 0.8) & (w < 10))
    return -(gate * w * a) * row.lp


def loss(method, rows, *, max_tokens, step=1, kl=0.0, beta=1e-4):
    if method in ("sft", "chord", "chord-mu"):
        shown, sampled = ([row for row in rows if (row.role == "demonstration") == kind] for kind in (True, False))
        mu = {"sft": 1, "chord": 0.1, "chord-mu": 0.05 + 0.85 * math.cos(math.pi * min(step - 1, 200) / 400) ** 2}[
            method
        ]
        phi = [(row.lp.exp() * (1 - row.lp.exp())).detach() if method == "chord" else 1 for row in shown]
        rest = (1 - mu) * loss("grpo", sampled, max_tokens=max_tokens) if sampled else 0
        return rest + mu * token_mean([-weight * row.lp for weight, row in zip(phi, shown, strict=True)])
    if method == "luffy":
        parts = [-r.advantage * (r.lp.exp() / (r.lp.exp() + 0.1) if r.role == "solution" else r.w) for r in rows]
        return (torch.cat(parts).sum() - 0.001 * sum(row.entropy.sum() for row in rows)) / (len(rows) * max_tokens)
    if method.startswith("rpg"):
        return token_mean([_rpg(method, row, beta) for row in rows])
    if method == "dapo":
        return token_mean([dual(row.w, row.advantage) for row in rows])
    if method == "gspo":
        return torch.stack([ppo(row.w.log().mean().exp(), row.advantage, 3e-4, 4e-4) for row in rows]).mean()
    if method == "cispo":
        return token_mean([-row.w.detach().clamp(max=1.2) * row.advantage * row.lp for row in rows])
    with_ppo = "hint hint-pooled hint-distil hint-aapo grpo retry maxrl ghpo questa bread dr-grpo"
    assert method in with_ppo.split(), "it needs a formula"
    parts = [ppo(row.w, row.advantage, 0.2, 0.2) + row.divergence for row in rows]
    if kl:
        parts = [
            p + kl * ((r.reference - r.lp).exp() - (r.reference - r.lp) - 1) for p, r in zip(parts, rows, strict=True)
        ]
    if method == "dr-grpo":
        return torch.cat(parts).sum() / (len(rows) * max_tokens)
    if method == "hint-aapo":
        parts = [part * row.affinity for part, row in zip(parts, rows, strict=True)]
    return token_mean(parts) if method == "ghpo" else sequence_mean(parts)


def advantages(method, rewards, lengths, max_tokens, retried=()):
    """For a step's groups, as [groups, G] tensors. Those that are `retried` follow a try that was all wrong."""
    if method == "hint-pooled":
        pools = [torch.cat([own, 0 * own]) if index in retried else own for index, own in enumerate(rewards)]
        return torch.stack(
            [(own - pool.mean()) / (pool.std() + 1e-4) for own, pool in zip(rewards, pools, strict=True)]
        )
    if method == "maxrl":
        return (rewards - rewards.mean(1, keepdim=True)) / (rewards.mean(1, keepdim=True) + 1e-6)
    if method == "dapo" or method.startswith("rpg"):
        rewards = rewards + (-(lengths - (max_tokens - max_tokens / 5)) / (max_tokens / 5)).clamp(max=0)
    offsets = rewards - rewards.mean(1, keepdim=True)
    if method.startswith("rpg"):
        tokens = offsets.flatten().repeat_interleave(lengths.flatten())
        return (offsets - tokens.mean()) / (tokens.var() + 1e-8).sqrt()
    return offsets if method in ("luffy", "dr-grpo") else offsets / (rewards.std(1, keepdim=True) + 1e-4)
