"""Checks a sweep's runs, and then gives each a process of its own, so that a failure ends only that run."""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from more_itertools import chunked

from hintrl.runtime.progress import Progress
from hintrl.studies.plan import PlannedRun
from hintrl.training import resuming
from hintrl.training.preflight import StartMode, prepare
from hintrl.training.run_folder import RunFolder
from hintrl_client import HintrlError, InputError
from hintrl_services.common.settings import usable_cores
from hintrl_services.inference.vllm.launcher import visible_gpus

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.2
_SET_PARENT_DEATH_SIGNAL = 1
_PATIENT_TORCHRUN = {"TORCH_ELASTIC_SHUTDOWN_TIMEOUT": "3600"}
"""After a signal it gives its ranks 30 s by default, which is too little for a large model's checkpoint."""
_ATTEMPT_BEGINS = "--- the sweep starts this run ---\n"


def is_finished(run: PlannedRun) -> bool:
    """Raises if its folder holds a run with other settings, which would pass for this one in every comparison."""
    if (manifest := RunFolder(run.config.output).read_manifest()) is None:
        return False
    now = run.config.model_copy(update={"prompt": run.config.prompt.dated(manifest.settings["prompt"].get("date"))})
    if changes := resuming.changes_in_training(manifest.settings, now.public()):
        raise InputError(f"{run.config.output} holds another experiment: {'; '.join(changes)}. Give another --output.")
    # After any other change, such as of the length or the data, the run itself finds what there is to do.
    return manifest.finished_steps is not None and manifest.settings == now.public()


def check(runs: Sequence[PlannedRun], progress: Progress) -> None:
    """Makes the checks of `hintrl train --dry-run`, so that no fault of a late run is found only after hours."""
    progress.begin("checking the runs", len(runs))
    for run in runs:
        config = run.config
        if run.has_sweeps_audit and not Path(config.output).parent.exists():  # the checks create no folder
            config = config.model_copy(update={"audit": config.audit.model_copy(update={"url": None})})
        try:
            with prepare(config, StartMode.EITHER):
                progress.advance()
        except HintrlError as error:
            kind = InputError if isinstance(error, InputError) else HintrlError
            raise kind(f"{run.name}: {error}") from error


def gpus_of_jobs(jobs: int, ranks: int) -> list[str]:
    """Returns each job's CUDA_VISIBLE_DEVICES, or none if there is one job or no GPU."""
    if jobs == 1:
        return []
    import torch

    if 0 < (count := torch.cuda.device_count()) < jobs * ranks:
        raise InputError(
            f"--jobs {jobs} with --ranks {ranks} needs {jobs * ranks} GPUs, of which {count} can be seen. "
            "Runs cannot share one, since each sizes its batches for all of the free memory."
        )
    gpus = (visible_gpus() or [str(number) for number in range(count)])[:count]
    return [",".join(own) for own in chunked(gpus[: jobs * ranks], ranks)]


@dataclass(frozen=True)
class _Job:
    run: PlannedRun
    began: float
    gpus: str | None


@dataclass
class Sweep:
    config_file: Path
    folder: Path
    ranks: int
    jobs: int
    free_gpus: list[str]
    """The entries of `gpus_of_jobs` that no run is using."""
    failed: list[str] = field(default_factory=list)
    _running: dict[subprocess.Popen[bytes], _Job] = field(default_factory=dict)

    def run(self, runs: Sequence[PlannedRun]) -> None:
        """If it is interrupted, the runs under way save a checkpoint first."""
        try:
            for number, run in enumerate(runs, 1):
                self._wait_until_fewer(self.jobs)
                RunFolder(run.config.output).wait_until_unlocked()
                log.info("%d/%d %s begins; its log is %s", number, len(runs), run.name, self._log_of(run))
                gpus = self.free_gpus.pop(0) if self.free_gpus else None
                self._running[process := self._start(run, gpus)] = _Job(run, time.monotonic(), gpus)
                # The first run to reach the audit is a comparison's default baseline, so no other may overtake it.
                while number == 1 and process.poll() is None and not RunFolder(run.config.output).manifest.exists():
                    time.sleep(_POLL_SECONDS)
            self._wait_until_fewer(1)
        finally:
            for process in self._running:
                process.terminate()
            for process in self._running:
                process.wait()

    def _log_of(self, run: PlannedRun) -> Path:
        return self.folder / f"{run.name}.log"

    def _start(self, run: PlannedRun, gpus: str | None) -> subprocess.Popen[bytes]:
        launcher = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={self.ranks}"]
        command = [sys.executable, "-P", *(launcher if self.ranks > 1 else []), "-m", "hintrl", "train"]
        command += ["--auto-resume", *(f"--set={override}" for override in run.overrides), "--", str(self.config_file)]
        threads = {"OMP_NUM_THREADS": str(max(1, usable_cores() // (self.jobs * self.ranks)))} if self.jobs > 1 else {}
        prctl = ctypes.CDLL(None).prctl
        with self._log_of(run).open("ab") as file:
            file.write(_ATTEMPT_BEGINS.encode())
            file.flush()
            return subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                env=threads | _PATIENT_TORCHRUN | dict(os.environ) | ({"CUDA_VISIBLE_DEVICES": gpus} if gpus else {}),
                start_new_session=True,  # Ctrl-C reaches it once, from the sweep
                # After a kill -9 of the sweep, the run saves and ends too.
                preexec_fn=lambda: prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM),
            )

    def _wait_until_fewer(self, count: int) -> None:
        while len(self._running) >= count:
            time.sleep(_POLL_SECONDS)
            for process in [process for process in self._running if process.poll() is not None]:
                job = self._running.pop(process)
                if job.gpus:
                    self.free_gpus.append(job.gpus)
                if process.returncode:
                    self.failed.append(job.run.name)
                    log.warning("%s has failed, and the others go on: %s", job.run.name, self._cause(job.run, process))
                else:
                    log.info("%s has finished, in %.1f minutes", job.run.name, (time.monotonic() - job.began) / 60)

    def _cause(self, run: PlannedRun, process: subprocess.Popen[bytes]) -> str:
        if process.returncode < 0:
            return signal.strsignal(-process.returncode) or "a signal"
        lines = self._log_of(run).read_text(errors="replace").rpartition(_ATTEMPT_BEGINS)[2].splitlines() or [""]
        return next((line for line in reversed(lines) if line.startswith("error: ")), lines[-1]).removeprefix("error: ")
