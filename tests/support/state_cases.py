"""Exports and checkpoints. As a script under torchrun, it checks these and the updates on two ranks."""

import gc
import sys
from pathlib import Path

import torch
from safetensors.torch import load_file

from hintrl.learner.ranks import init_distributed
from hintrl.learner.zero import MASTER, MOMENTS
from hintrl_engine.model.causal_model import CausalModel
from hintrl_engine.model.loading import load_network
from tests.support import method_cases, models, reference, streaming_cases, update_cases
from tests.support.groups import learn, make_config, make_group, make_worker

CASES = {
    f"zero {stage}, {precision}{', offload' * offload}{', lora' * bool(rank)}": (stage, precision, offload, rank)
    for stage, precision, offload, rank in [
        *((stage, "float32", False, 0) for stage in range(4)),
        *((stage, "bfloat16", stage > 1, 0) for stage in (1, 2, 3)),
        (0, "float32", False, 4),
        (2, "bfloat16", True, 4),
        (3, "float32", False, 4),
    ]
}
STEPS = [[make_group(2 * n, [1, 0, 0, 0]), make_group(2 * n + 1, [0, 1, 1, 0], hinted=True)] for n in range(3)]


def state(worker):
    trained = [parameter for parameter in worker.model.parameters() if parameter.requires_grad]
    parts = [worker.learner.zero.read_state(p, part).flatten() for p in trained for part in (MASTER, *MOMENTS)]
    assert {part.dtype for part in parts} == {torch.float32}
    return torch.cat(
        [*parts, *(worker.learner.zero.full_param(p).flatten().float() for p in worker.model.parameters())]
    )


def check(case, ranks, folder):
    """A learner that is restored goes on bit for bit as the one that was saved, and exports what it holds."""
    stage, precision, offload, rank = case
    dtype = getattr(torch, precision)
    if ranks.rank == 0:
        models.network().to(dtype).save_pretrained(folder / "base")
    ranks.all_gather(None)
    settings = {"learner__zero_stage": stage, "learner__offload": offload, "lora__rank": rank}
    config = make_config(**update_cases.BASE | settings, model__name=str(folder / "base"), optimizer__weight_decay=0.1)

    def new_worker():
        return make_worker(CausalModel(models.network().to(dtype)), config, ranks)

    unbroken = new_worker()
    for step in (1, 2):
        learn(unbroken, step, STEPS[step - 1])
    unbroken.save_optimizer(folder)
    ranks.all_gather(None)
    resumed = new_worker()
    resumed.load_optimizer(folder, 2)
    assert torch.equal(state(resumed), state(unbroken))
    for each in (unbroken, resumed):
        learn(each, 3, STEPS[2])
    assert torch.equal(state(resumed), state(unbroken))

    resumed.export(folder / "export")
    resumed.refresh_sampling_model()
    if ranks.rank == 0:
        exported, start = load_network(str(folder / "export"), dtype), models.network().to(dtype)
        assert exported.lm_head.weight is exported.model.embed_tokens.weight
        assert all(
            tensor.numel() for file in (folder / "export").glob("*.safetensors") for tensor in load_file(file).values()
        )
        tokens = [5, 9, 3, 7]
        with torch.no_grad():
            held = resumed.sampling_model.logits(resumed.sampling_model.hidden_states([tokens])[0])
            saved, before = (network(torch.tensor([tokens])).logits[0].float() for network in (exported, start))
        assert (saved - held).norm() < (1e-3 if precision == "float32" else 0.5) * (saved - before).norm()
        if rank and precision == "float32":
            _check_against_plain_lora(config, saved, before, tokens)


def _check_against_plain_lora(config, logits, before, tokens):
    import peft

    network = models.network()
    torch.manual_seed(config.seed)
    adapted = peft.get_peft_model(network, peft.LoraConfig(r=4, lora_alpha=32, target_modules="all-linear")).eval()
    reference.train(adapted, STEPS, config)
    expected = adapted(torch.tensor([tokens])).logits[0].detach()
    assert (logits - expected).norm() < 1e-2 * (expected - before).norm()


if __name__ == "__main__":
    joined = init_distributed()
    assert joined.size == 2
    gc.freeze()  # DeepSpeed collects garbage several times for each engine
    for name, each in update_cases.CASES.items():
        print(f"trying {name}", file=sys.stderr)
        sys.stdout.write(f"rank {joined.rank} agrees: {name} ({update_cases.check(each, joined):.1e})\n")
    for name, each in method_cases.CASES.items():
        print(f"trying {name}", file=sys.stderr)
        sys.stdout.write(f"rank {joined.rank} agrees: {name} ({method_cases.check(each, joined):.1e})\n")
    for name, each in streaming_cases.CASES.items():
        print(f"trying streamed: {name}", file=sys.stderr)
        assert streaming_cases.check(each, joined) < 1e-3
        sys.stdout.write(f"rank {joined.rank} agrees: streamed: {name}\n")
    for name, each in CASES.items():
        print(f"trying {name}", file=sys.stderr)
        check(each, joined, Path(sys.argv[1]) / name)
        sys.stdout.write(f"rank {joined.rank} agrees: {name}\n")
