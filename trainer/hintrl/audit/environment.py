"""Records what a run was started on. It reads no environment variable but WORLD_SIZE, since they hold keys."""

import os
import platform
import sys
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from hintrl_services.reward.answers import grader_version

_PACKAGES = "hintrl torch transformers tokenizers deepspeed peft vllm math-verify sympy numpy".split()


def environment() -> dict[str, Any]:
    packages = {}
    for name in _PACKAGES:
        with suppress(PackageNotFoundError):
            packages[name] = version(name)
    torch = sys.modules.get("torch")
    return {
        "python": platform.python_version(),
        "platform": platform.platform(),
        "device": torch.cuda.get_device_name() if torch and torch.cuda.is_initialized() else "cpu",
        "ranks": int(os.environ.get("WORLD_SIZE", 1)),
        "grader": grader_version(),
        "packages": packages,
    }
