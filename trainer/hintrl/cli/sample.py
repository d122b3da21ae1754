"""`hintrl sample`."""

import json
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option, get_text_stream

from hintrl.cli.options import ModelName, Overrides, Temperature, TopK, TopP
from hintrl.runtime.terminal import printable

if TYPE_CHECKING:
    from hintrl.records.problem import Problem

log = logging.getLogger(__name__)


def sample(
    model: ModelName,
    questions: Annotated[
        list[str] | None, Argument(metavar="[QUESTION]...", help="Without any, each line of standard input is one.")
    ] = None,
    hint: Annotated[str | None, Option(help="Ask with this hint, as a retry does.")] = None,
    samples: Annotated[int | None, Option("--samples", "-n", help="Of each question [1].")] = None,
    max_tokens: Annotated[int | None, Option(help="The longest response. Default: the run's, or 4096.")] = None,
    temperature: Temperature = None,
    top_p: TopP = None,
    top_k: TopK = None,
    kind: Annotated[str | None, Option(help="Ask as a problem of this kind. Default: the run's usual one.")] = None,
    config_file: Annotated[
        Path | None, Option("--config", help="Take the prompt from it. Default: MODEL's run's.")
    ] = None,
    overrides: Overrides = None,
    show_prompt: Annotated[bool, Option("--show-prompt", help="Also print the prompt as the model gets it.")] = False,
    fmt: Annotated[Literal["text", "jsonl"], Option("--format")] = "text",
) -> None:
    """Print a model's responses, under the prompt that it was trained with."""
    from hintrl.cli.saved_model import open_saved_model
    from hintrl.config import unread
    from hintrl.config.loading import load_task_config
    from hintrl.evaluation.asking import Asker
    from hintrl.runtime.background import BackgroundLoop
    from hintrl.stack.services import Connector
    from hintrl.training.run_folder import RunFolder

    flags = {"samples": samples, "max_tokens": max_tokens, "temperature": temperature, "top_p": top_p, "top_k": top_k}
    saved = open_saved_model(model, config_file, overrides or [], flags)
    run = RunFolder(str(saved.manifest.parent)).read_manifest() if saved.manifest else None
    kind = kind or load_task_config(config_file or saved.manifest).data.kind or (run and run.usual_kind) or "math"
    unread.warn_of_sample_overrides(overrides or ())
    if "eval.samples" in unread.overridden_keys(overrides or ()):  # a config's own number is for its test sets
        samples = saved.config.eval.samples
    asker = Asker(saved.source, saved.config, samples or 1)

    def as_problem(question: str) -> "Problem":
        problem = _problem(question, kind=kind, has_answer=run.has_answers if run else True)
        asker.prompt(problem, hint)  # refuses one that is too long, before anything is sampled
        return problem

    given = list(map(as_problem, questions or ()))
    with ExitStack() as stack:
        background = stack.enter_context(BackgroundLoop())
        sampler = asker.open_sampler(Connector(stack, background, saved.config.services.retry_for))
        for batch in [given] if given else _typed_problems(as_problem):
            rows = background.run(asker.ask(sampler, batch, hint))
            _print(rows, fmt, show_prompt=show_prompt, with_heads=len(rows) > 1)


def _problem(question: str, *, kind: str, has_answer: bool) -> "Problem":
    from hintrl.records.problem import Problem
    from hintrl_client import InputError
    from hintrl_client.text import storable

    if not question.strip():
        raise InputError("a question is empty")
    return Problem(storable(question.strip()), answer="?" if has_answer else "", kind=kind)


def _typed_problems(as_problem: Callable[[str], "Problem"]) -> Iterator[list["Problem"]]:
    """Yields each line as soon as it has been typed, or all the lines of a file at once."""
    from hintrl_client import InputError

    lines = get_text_stream("stdin", errors="replace")
    if not lines.isatty():
        yield [as_problem(line) for line in lines if line.strip()]
        return
    log.info("type a question on each line, and Ctrl-D to end")
    for line in filter(str.strip, lines):
        try:
            yield [as_problem(line)]
        except InputError as error:  # the model stays loaded for the next one
            log.warning("%s", error)


def _print(rows: Sequence[dict[str, Any]], fmt: str, *, show_prompt: bool, with_heads: bool) -> None:
    for row in rows:
        if fmt == "jsonl":
            print(json.dumps({name: value for name, value in row.items() if show_prompt or name != "prompt"}))
            continue
        if with_heads:
            print(printable(f"--- {row['question']} ({row['sample'] + 1})"))
        print(printable((row["prompt"] if show_prompt else "") + row["completion"]), flush=True)
        if row["finish_reason"] == "length":
            log.warning("that response was cut off at %d tokens (--max-tokens)", row["tokens"])
