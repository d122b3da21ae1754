"""The tokens of a micro-batch, where the config leaves that to the machine."""

from hintrl.config import LearnerConfig
from hintrl.learner.ranks import Ranks
from hintrl_services.inference.builtin.memory import activation_bytes, free_bytes
from hintrl_services.inference.builtin.model import CausalModel

_LEAST = 256
_MOST = {"cpu": 2048, "cuda": 32_768}
"""More would only be slower on a CPU, and no faster on a GPU."""
_LOGIT_COPIES = 4


def micro_batch_tokens(model: CausalModel, config: LearnerConfig, ranks: Ranks, unclaimed: int = 0) -> int:
    """The same on every rank. `unclaimed` is what gradients and the optimizer have yet to take.

    It is a power of two, so that a run on a machine with room to spare repeats exactly.
    """
    if config.micro_batch_tokens:
        return config.micro_batch_tokens
    logits = _LOGIT_COPIES * 4 * config.logit_chunk * model.network.config.get_text_config().vocab_size
    room = 0.6 * (free_bytes(model.device) - unclaimed - logits)
    fitting = max(_LEAST, int(room / activation_bytes(model.network, checkpointing=config.activation_checkpointing)))
    return min(ranks.gather(min(_MOST[model.device.type], 1 << (fitting.bit_length() - 1))))
