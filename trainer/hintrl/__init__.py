"""Reinforcement learning with hints. docs/python.md describes these names, which are the public API."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hintrl.config.loading import load_config as load_config
    from hintrl.config.method_settings import ObjectiveConfig as ObjectiveConfig
    from hintrl.config.settings import Config as Config
    from hintrl.objectives.losses import Scored as Scored
    from hintrl.records.group import Group as Group
    from hintrl.records.group import Hint as Hint
    from hintrl.records.problem import Problem as Problem
    from hintrl.rollout.guidance import Guidance as Guidance
    from hintrl.rollout.slot import Slot as Slot
    from hintrl.stack.local_services import Services as Services
    from hintrl.training.launch import train as train
    from hintrl_client import HintrlError as HintrlError
    from hintrl_client import InputError as InputError
    from hintrl_client.functions import Score as Score

# torch reads this at its first allocation. malloc maps every tensor over 32 MiB afresh, and without huge pages the
# page faults take a third of a large pass on a CPU.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")

# Imported on first use, so that the command starts fast and the base install needs no torch.
_MODULE_OF = {
    "Config": "hintrl.config.settings",
    "Group": "hintrl.records.group",
    "Guidance": "hintrl.rollout.guidance",
    "Hint": "hintrl.records.group",
    "HintrlError": "hintrl_client",
    "InputError": "hintrl_client",
    "ObjectiveConfig": "hintrl.config.method_settings",
    "Problem": "hintrl.records.problem",
    "Score": "hintrl_client.functions",
    "Scored": "hintrl.objectives.losses",
    "Services": "hintrl.stack.local_services",
    "Slot": "hintrl.rollout.slot",
    "load_config": "hintrl.config.loading",
    "train": "hintrl.training.launch",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'hintrl' has no attribute {name!r}")
    return getattr(import_module(_MODULE_OF[name]), name)
