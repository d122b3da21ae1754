"""Starts vLLM replicas with the flags that training needs, starts them again when they die, and stops them."""

import asyncio
import logging
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from hintrl_client import HintrlError, InputError
from hintrl_client.redaction import MASK, hide, without_secret_flags
from hintrl_services.inference.settings import InferenceSettings
from hintrl_services.inference.vllm import sparse_disk

log = logging.getLogger(__name__)

FLAGS = ["--logprobs-mode", "processed_logprobs", "--generation-config", "vllm", *sparse_disk.FLAGS]
VARIABLES = {
    "VLLM_SERVER_DEV_MODE": "1",
    "VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1",
    "VLLM_RELOAD_MODE": "direct",  # the mode in which a good reload repairs a failed one
    "VLLM_NO_USAGE_STATS": "1",
}
_NAMES_ERROR = re.compile(r"Error\b|\berror\b")
"""It finds `ValueError: ...` and pydantic's `Value error, ...`, but not the link that pydantic prints last."""
_LAUNCHER_VARIABLES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_", "HINTRL_")


def find_command(command: str) -> list[str]:
    """Splits `command` and finds its program, on PATH or beside this Python, whose venv need not be activated."""
    try:
        program, *arguments = shlex.split(command)
    except ValueError as error:
        raise InputError(f"cannot read the vLLM command: {error}") from error
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if (found := shutil.which(program, path=path)) is None:
        (program,) = without_secret_flags([program])
        raise InputError(f"there is no program {program!r}. Install hintrl's `vllm` extra, or name vLLM's command.")
    return [found, *arguments]


def visible_gpus() -> list[str] | None:
    """Returns the entries of CUDA_VISIBLE_DEVICES, or None if it is unset."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    return [gpu for gpu in visible.replace(",", " ").split() if gpu != "-1"]


def warn_of_hidden_gpus(replicas: Iterable[str]) -> None:
    """Warns of GPUs outside CUDA_VISIBLE_DEVICES, which a replica can reach since it uses the machine's numbers."""
    if (visible := visible_gpus()) is None:
        return
    named = {gpu for replica in replicas for gpu in replica.split(",")} - {"cpu", "trainer"}
    if hidden := sorted(gpu for gpu in named if not any(same_gpu(gpu, other) for other in visible)):
        log.warning(
            "vLLM is to run on this machine's GPU %s, which CUDA_VISIBLE_DEVICES (%s) does not name. A replica's "
            'number is not a place in that list: use the list\'s own entries, or "trainer" in vllm.replicas.',
            ", ".join(hidden),
            ",".join(visible) or "empty",
        )


def same_gpu(one: str, other: str) -> bool:
    """Compares two GPU numbers, or two UUIDs, of which CUDA accepts any prefix."""
    return one == other if one.isdecimal() else one.startswith(other) or other.startswith(one)


class VllmProcess:
    """A vLLM server that this process has started, under guard.py."""

    def __init__(self, settings: InferenceSettings, gpus: str, log_file: Path) -> None:
        with socket.create_server(("127.0.0.1", 0)) as spare:
            port = str(spare.getsockname()[1])
        self.url, self._log_file = f"http://127.0.0.1:{port}", log_file
        model = settings.source()
        self._command = [*find_command(settings.vllm_command), model.name, "--host", "127.0.0.1"]
        self._command += ["--port", port, *FLAGS, "--tensor-parallel-size", str(gpus.count(",") + 1)]
        if model.revision:
            self._command += [f"--{part}revision={model.revision}" for part in ("", "tokenizer-", "code-")]
        if model.trust_remote_code:
            self._command.append("--trust-remote-code")
        self._command += shlex.split(settings.vllm_args)
        # vLLM must not take itself for a rank of the trainer. PORT is for a wrapper script that sets the port itself.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_LAUNCHER_VARIABLES)}
        self._environment = inherited | VARIABLES | {"PORT": port, "CUDA_VISIBLE_DEVICES": gpus}
        if gpus == "cpu":  # not empty, which vLLM's CPU build takes for a sign that it may use Triton
            del self._environment["CUDA_VISIBLE_DEVICES"]
        warn_of_hidden_gpus([gpus])
        self._start()

    def _start(self) -> None:
        with self._log_file.open("ab") as output:
            self._process = subprocess.Popen(
                [sys.executable, "-I", str(Path(__file__).with_name("guard.py")), *self._command],
                env=self._environment,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            lines = self._log_file.read_text(errors="replace").strip().splitlines()
            cause = next((line for line in reversed(lines) if _NAMES_ERROR.search(line)), "".join(lines[-1:]))
            cause = hide(cause.strip()[-3000:], self._secrets())[-300:]
            raise HintrlError(f"vLLM has stopped: {cause} (its log is {self._log_file})")

    def _secrets(self) -> list[str]:
        """Returns the keys in vLLM's flags and variables, which its errors may quote."""
        words = [*self._command, *(f"{name}={value}" for name, value in self._environment.items())]
        pairs = zip(words, (shown.split(MASK) for shown in without_secret_flags(words)), strict=True)
        return [word.removeprefix(kept[0]).removesuffix(kept[-1]) for word, kept in pairs if len(kept) > 1]

    async def keep_alive(self) -> None:
        while True:
            await asyncio.sleep(2)
            try:
                self.check_alive()
            except HintrlError as error:
                log.warning("%s; starting it again", error)
                self.close()
                self._start()

    def close(self) -> None:
        if self._process.stdin is not None:
            self._process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(30)
