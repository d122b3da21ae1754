"""Each method's loss, as training builds it from the method's name."""

from dataclasses import replace
from typing import get_args

import pytest
import torch

from hintrl.config.method_settings import ObjectiveConfig
from hintrl.config.methods import METHODS
from hintrl.objectives import rpg
from hintrl.objectives.aggregation import imitation_weight, loss_scales
from hintrl.objectives.losses import Scored
from hintrl.objectives.objective import LOSSES, AuxLossInputs, Objective
from hintrl.records.training_sample import LossScales, Role
from tests.support import formulas
from tests.support.groups import make_config

RPG = [name for name in METHODS if name.startswith("rpg")]
MAX_TOKENS = 50


def objective_of(method, **settings):
    config = make_config(method=method, rollout__max_tokens=MAX_TOKENS, **settings)
    return Objective(config.objective, config.imitation)


def random_rows(method, spread):
    """Uneven lengths, both signs of advantage and none, and ratios on all sides of every clip."""
    torch.manual_seed(0)
    roles = {"sft": ["demonstration"], "luffy": ["sampled", "solution"]}.get(method, ["sampled"])
    roles = ["sampled", "sampled", "demonstration"] if method.startswith("chord") else roles
    rows = []
    for index, length in enumerate([1, 40, 7, 13, 2, 29, 5, 31, 3, 17, 11, 23]):
        lp, shift, reference, entropy = torch.randn(4, length, dtype=torch.float64)
        lp, entropy = (-lp.abs()).requires_grad_(), entropy.abs().requires_grad_()
        advantage, role = [1.3, -0.7, 0.0, -2.1, 0.4][index % 5], roles[index % len(roles)]
        affinity = [1.0, 0.3][index % 2] if method == "hint-aapo" else 1.0
        rows.append(
            formulas.Row(lp, lp.detach() - spread * shift, advantage, role, -reference.abs(), entropy, affinity)
        )
    return rows


def our_loss(objective, rows, step=1, micro_batch=5):
    lengths = ([len(r.lp) for r in rows if (r.role == "demonstration") == kind] for kind in (False, True))
    scales, total = loss_scales(objective.config, MAX_TOKENS, imitation_weight(objective.imitation, step), *lengths), 0
    for start in range(0, len(rows), micro_batch):
        part = rows[start : start + micro_batch]
        lp, lo, reference, entropy = (
            torch.cat([getattr(row, name) for row in part]) for name in ("lp", "lo", "reference", "entropy")
        )
        sizes = torch.tensor([len(row.lp) for row in part])
        values = lp.new_tensor([[row.advantage, Role[row.role.upper()], row.affinity] for row in part])
        advantages, roles, weights = values.repeat_interleave(sizes, 0).T
        extras = AuxLossInputs(roles, weights, reference if objective.config.kl else None, entropy)
        total = total + objective.loss(Scored(lp, lo, advantages, sizes), extras, scales)
    return total


def value_and_gradient(loss, rows):
    leaves = [leaf for row in rows for leaf in (row.lp, row.entropy)]
    return torch.cat([loss.detach()[None], *torch.autograd.grad(loss, leaves, materialize_grads=True)])


@pytest.mark.parametrize("spread", [0, 1e-3, 0.3, 3])
@pytest.mark.parametrize(("method", "kl"), [*((name, 0.0) for name in METHODS), ("grpo", 0.04)])
def test_values_and_gradients_are_those_of_the_formula(method, kl, spread):
    rows, objective = random_rows(method, spread), objective_of(method, objective__kl=kl)
    expected = value_and_gradient(formulas.loss(method, rows, max_tokens=MAX_TOKENS, step=70, kl=kl), rows)
    torch.testing.assert_close(
        value_and_gradient(our_loss(objective, rows, 70), rows), expected, atol=1e-12, rtol=1e-10
    )
    assert expected[1:].any()


@pytest.mark.parametrize("method", METHODS)
def test_loss_and_gradient_are_finite_at_extreme_ratios(method):
    rows = random_rows(method, 0)
    for index, row in enumerate(rows):
        far = torch.full([len(row.lp)], -100.0)
        row.lp, row.lo = (far * (index % 2)).requires_grad_(), far * (1 - index % 2)
        row.reference, row.entropy = row.lo, row.entropy.detach().float().requires_grad_()
    objective = objective_of(method, objective__kl=0.0 if method == "sft" else 0.1)
    assert value_and_gradient(our_loss(objective, rows), rows).isfinite().all()


def test_each_loss_that_a_config_can_name_has_a_function():
    assert LOSSES.keys() == set(get_args(ObjectiveConfig.model_fields["loss"].annotation))


def test_chords_weight_falls_along_a_cosine_after_its_warm_up():
    plain, warmed = (make_config(method="chord-mu", imitation__warmup_steps=steps).imitation for steps in (0, 10))
    assert [imitation_weight(plain, step) for step in (1, 101, 201, 999)] == pytest.approx([0.9, 0.475, 0.05, 0.05])
    assert [imitation_weight(warmed, step) for step in (1, 5, 11, 111)] == pytest.approx([0.09, 0.45, 0.9, 0.475])


def rpg_error(method, mass):
    """How far the expected gradient of the loss is from the exact one of J, on a policy with 7 one-token responses."""
    torch.manual_seed(1)
    logits, old_logits, rewards = torch.randn(3, 7, dtype=torch.float64)
    policy, old = logits.requires_grad_().softmax(0), mass * old_logits.softmax(0)
    divergence = {
        "fkl": (old * (old / policy).log()).sum(),
        "rkl": (policy * (policy / old).log()).sum(),
        "ufkl": (old * (old / policy).log() + policy - old).sum(),
        "urkl": (policy * (policy / old).log() + old - policy).sum(),
    }[method.rpartition("-")[2]]
    (exact,) = torch.autograd.grad((policy * rewards).sum() - 0.3 * divergence, logits, retain_graph=True)

    # Z times the expectation over old / Z: each response is weighed by its mass.
    objective = objective_of(method, objective__clip=False, objective__beta=0.3)
    scored = Scored(policy.log(), old.log(), rewards, torch.ones(7, dtype=torch.long))
    (ours,) = torch.autograd.grad(objective.loss(scored, AuxLossInputs(torch.zeros(7), old), LossScales(1, 0)), logits)
    return float((ours + exact).abs().max())


@pytest.mark.parametrize(
    ("method", "mass"), [(name, mass) for name in RPG for mass in ((0.4, 1, 2.5) if name[-4] == "u" else (1,))]
)
def test_the_expected_gradient_of_each_rpg_loss_is_that_of_its_objective(method, mass):
    assert rpg_error(method, mass) < 1e-14


@pytest.mark.parametrize("method", ["rpg-urkl", "rpg-reinforce-urkl"])
def test_grpos_penalty_without_its_importance_weight_fails_that_proof(method, monkeypatch):
    unweighted = rpg.Regulariser(lambda w, log_w: 1 / w + log_w - 1, lambda w, log_w: 1 / w - 1)
    monkeypatch.setitem(rpg.REGULARISERS, "urkl", unweighted)
    assert rpg_error(method, 1) > 1e-2


@pytest.mark.parametrize("method", RPG)
def test_each_rpg_loss_fails_that_proof_with_the_opposite_divergence(method, monkeypatch):
    own = method.rpartition("-")[2]
    monkeypatch.setitem(rpg.REGULARISERS, own, rpg.REGULARISERS[own.translate(str.maketrans("fr", "rf"))])
    assert rpg_error(method, 1) > 1e-2


TRL = {
    "grpo": {"loss_type": "grpo"},
    # TRL's `delta` is the dual clip.
    "dapo": {"loss_type": "dapo", "epsilon_high": 0.28, "delta": 10.0},
    "dr-grpo": {"loss_type": "dr_grpo"},
    "gspo": {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon": 3e-4, "epsilon_high": 4e-4},
    # For this loss alone, TRL's `epsilon_high` is the bound itself.
    "cispo": {"loss_type": "cispo", "epsilon_high": 1.2},
}


@pytest.mark.parametrize(("method", "kl"), [*((name, 0.0) for name in TRL), ("grpo", 0.04)])
def test_the_loss_equals_trls_on_the_same_tensors(method, kl, guesser, tmp_path):
    from datasets import Dataset
    from trl import GRPOConfig, GRPOTrainer

    options = TRL[method] | {"beta": kl, "use_bias_correction_kl": False, "max_completion_length": MAX_TOKENS}
    arguments = GRPOConfig(tmp_path, use_cpu=True, bf16=False, report_to="none", **options)
    trainer = GRPOTrainer(str(guesser), lambda **_: [], arguments, Dataset.from_list([{"prompt": "a"}]))
    trainer.model.eval()  # so that it expects no further micro-batches
    for spread in (1e-3, 0.3, 3):
        rows = random_rows(method, spread)
        lp, lo, reference, mask = (
            torch.nn.utils.rnn.pad_sequence(list(parts), batch_first=True)
            for parts in zip(*((r.lp, r.lo, r.reference, torch.ones(len(r.lp)).long()) for r in rows), strict=True)
        )
        trainer._get_per_token_logps_and_entropies = lambda *_, lp=lp, **__: (lp, lp.detach(), None)
        inputs = dict.fromkeys(["prompt_ids", "prompt_mask", "completion_ids", "completion_mask"], mask)
        inputs |= {"old_per_token_logps": lo, "ref_per_token_logps": reference, "num_items_in_batch": mask.sum()}
        theirs = trainer._compute_loss(
            trainer.model, inputs | {"advantages": lp.new_tensor([r.advantage for r in rows])}
        )
        ours = our_loss(objective_of(method, objective__kl=kl), rows)
        torch.testing.assert_close(value_and_gradient(ours, rows), value_and_gradient(theirs, rows))


def test_a_users_loss_must_give_a_value_for_each_token():
    from hintrl_client import HintrlError

    with pytest.raises(HintrlError, match="one value for each token"):
        our_loss(
            replace(objective_of("grpo"), custom_loss=lambda scored, _: scored.logprobs.mean()), random_rows("grpo", 0)
        )
