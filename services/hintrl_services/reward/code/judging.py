"""Runs a program against its row's tests on a worker, and turns what happened into a verdict."""

import re
import signal
from dataclasses import dataclass

from hintrl_client.wire import Verdict, VerdictStatus
from hintrl_services.reward.code.inside.checker import PROGRAM_GONE_STATUS, failure_of
from hintrl_services.reward.code.inside.confinement import MAX_FILES
from hintrl_services.reward.code.inside.descriptions import shorten
from hintrl_services.reward.code.sandbox import ProcessExit
from hintrl_services.reward.code.settings import CodeSettings
from hintrl_services.reward.code.suite import Example, Suite
from hintrl_services.reward.code.worker import Worker

_TIMING_MODULES = "time|timeit|signal|threading|asyncio|concurrent"
_USES_TIMING = re.compile(rf"\b(?:(?:import|from) (?:{_TIMING_MODULES})\b|(?:{_TIMING_MODULES})\.\w|now\(\))")


def verdict(status: VerdictStatus, feedback: str | None = None) -> Verdict:
    return Verdict.of(status, feedback=feedback)


def _shown(text: str) -> str:
    return shorten(repr(text[:400]))


def compare_output(stdout: bytes, expected: str) -> str | None:
    """Returns how the output differs, or None if only by white space at the ends of lines and at the end."""
    wanted = expected.encode(errors="replace").rstrip().split(b"\n")
    printed = stdout.rstrip().split(b"\n", len(wanted))
    for number, (ours, theirs) in enumerate(zip(wanted, printed, strict=False), 1):
        if ours.rstrip() != theirs.rstrip():
            got, want = (_shown(line.decode(errors="replace")) for line in (theirs, ours))
            return f"Line {number} of the output is {got}, and should be {want}."
    if len(printed) < len(wanted):
        return f"The output ends after line {len(printed)}, and should have {len(wanted)} lines."
    return f"The output goes on after line {len(wanted)}, where it should end." if len(printed) > len(wanted) else None


@dataclass
class Submission:
    """One program on its way through its tests. If its time runs out, it can go on with more on another worker."""

    source: str
    suite: Suite
    settings: CodeSettings
    _examples_passed: int = 0

    async def judge(self, worker: Worker, seconds: float) -> Verdict:
        if not self.suite.examples:
            return await self._run_pieces(worker, seconds)
        for example in self.suite.examples[self._examples_passed :]:
            if failure := await self._run_example(worker, example, seconds):
                return failure
            self._examples_passed += 1
        return verdict("correct")

    @property
    def may_depend_on_timing(self) -> bool:
        suite = self.suite
        return any(map(_USES_TIMING.search, (self.source, suite.prelude, suite.setup, *suite.pieces)))

    @property
    def _program(self) -> dict[str, str]:
        return {"source": self.source, "prelude": self.suite.prelude}

    async def _run_example(self, worker: Worker, example: Example, seconds: float) -> Verdict | None:
        run = await worker.run_script(self._program, example.stdin.encode(errors="replace"), seconds)
        failed = (
            f"{failure_of(self._examples_passed + 1, len(self.suite.examples))}, on the input {_shown(example.stdin)}"
        )
        if run.timed_out:
            return verdict("timeout", f"{failed}: {self._too_slow}")
        if run.ending.code or run.ending.too_many_files:
            cause = f"The program raised {run.error}" if run.error else self._cause_of(run.ending)
            return verdict("incorrect", f"{failed}: {cause}")
        difference = compare_output(run.stdout, example.stdout)
        return verdict("incorrect", f"{failed}: {difference}") if difference else None

    async def _run_pieces(self, worker: Worker, seconds: float) -> Verdict:
        suite = self.suite
        tests = {
            "setup": suite.setup,
            "tests": suite.pieces,
            "entry_point": suite.entry_point,
            "imports": suite.imports,
            "only_runs": suite.only_runs,
        }
        run = await worker.run_tests(self._program, tests, seconds)
        failed = failure_of(run.test, len(suite.pieces))
        if run.timed_out and not run.used_program and seconds == self.settings.code_seconds:
            return verdict("bad_gold", f"{failed}: It took over {seconds:g} s before it used the program.")
        if run.timed_out:
            return verdict("timeout", f"{failed}: {self._too_slow}")
        if run.ending.too_many_files or run.tests_ending.code == PROGRAM_GONE_STATUS:
            return verdict("incorrect", f"{failed}: {self._cause_of(run.ending)}")
        if run.status is None:  # a program can cause this, with a value that is too deep or too large
            return verdict("incorrect" if run.used_program else "bad_gold", f"{failed}: The tests crashed.")
        return verdict(run.status, run.feedback)

    @property
    def _too_slow(self) -> str:
        return f"The program was still running after {self.settings.code_seconds:g} s."

    def _cause_of(self, ending: ProcessExit) -> str:
        if ending.too_many_files:
            return f"The program made too many files: the limit is {MAX_FILES:,}."
        if ending.code == -signal.SIGXFSZ:
            return f"The program wrote more than {self.settings.code_output_mb} MB."
        if ending.code < 0:
            return f"The program crashed: {signal.strsignal(-ending.code)}."
        return f"The program exited with status {ending.code}."
