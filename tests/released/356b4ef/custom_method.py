"""A method of one's own, without touching the package: `python examples/custom_method.py CONFIG.toml [KEY=VALUE]...`"""

import re
import sys

from torch import Tensor

import hintrl


async def hint_when_rare(slot: hintrl.Slot) -> hintrl.Group:
    """Retry with the hint also after a single right answer, and train on the group that has more of them."""
    groups = [await slot.sample()]
    if sum(rollout.right for rollout in groups[0].rollouts) <= 1 and (hint := await slot.hint()):
        groups.append(await slot.sample("hint", hint))
    return max(groups, key=lambda group: sum(rollout.right for rollout in group.rollouts))


def only_rewarded(scored: hintrl.Scored, config: hintrl.ObjectiveConfig) -> Tensor:
    """REINFORCE on the responses that beat their group's mean. It gives one value for each token."""
    return -scored.advantages.clamp(min=0) * scored.logprobs


def with_credit_for_a_box(completion: str, problem: hintrl.Problem) -> float:
    boxes = re.findall(r"\\boxed\{([^{}]*)\}", completion)
    return 0.0 if not boxes else 1.0 if boxes[-1].strip() == problem.answer else 0.1


if __name__ == "__main__":
    config = hintrl.load_config(sys.argv[1], sys.argv[2:])
    print(hintrl.train(config, guidance=hint_when_rare, loss=only_rewarded, reward=with_credit_for_a_box))
