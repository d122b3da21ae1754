"""Reads a TOML config and `--set` overrides, and explains what is wrong with them."""

import difflib
import json
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from hintrl.config.sections import Section
from hintrl.config.settings import Config, SamplingConfig
from hintrl_client import InputError

SectionT = TypeVar("SectionT", bound=Section)

_INPUT_PATHS = (("model", "name"), ("data", "train"), ("data", "eval"))
_SAMPLING_FILTERS = ("top_p", "top_k", "min_p", "repetition_penalty")
# In a "basic" TOML string \b, \f and \t are escapes, which silently eats the start of \boxed, \frac and \text.
_UNESCAPED_LATEX = re.compile("[\b\f]|\t(?:ext|imes)")


def iter_settings(model: type[BaseModel] = Config, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Yields every setting's dotted key and field."""
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            yield from iter_settings(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def load_config(path: Path | str, overrides: Sequence[str] = ()) -> Config:
    """Reads a TOML config. Each override is `key=value`, as after `--set`."""
    values = _read(path := Path(path))
    for section, key in _INPUT_PATHS:
        if isinstance(table := values.setdefault(section, {}), dict) and key in table:
            table[key] = _resolve_path(path, table[key])
    for override in overrides:
        _apply_override(values, override)
    return parse_section(Config, values, str(path))


def load_sampling_config(path: Path | None, model: str, overrides: Sequence[str] = ()) -> SamplingConfig:
    """Returns the settings for evaluating `model`, from a TOML config or a run's run.json."""
    values: dict[str, Any] = {"rollout": {"max_tokens": 4096}}
    if path is not None:
        training_only = Config.model_fields.keys() - SamplingConfig.model_fields.keys()
        values = {key: value for key, value in _read(path).items() if key not in training_only}
        if path.suffix == ".json":
            # The run's services and GPUs may be long gone, and run.json has no passwords.
            values = {key: value for key, value in values.items() if key not in ("services", "vllm")}
            # A subset and few samples keep evaluations during training cheap, but would spoil a final score.
            values["eval"] = {"max_tokens": values.get("eval", {}).get("max_tokens")}
    for override in [*overrides, f"model.name={json.dumps(model, ensure_ascii=False)}"]:
        _apply_override(values, override)
    return parse_section(SamplingConfig, values, str(path or "the options"))


def parse_section(kind: type[SectionT], values: dict[str, Any], source: str) -> SectionT:
    _refuse_unescaped_latex(values, source)
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, so only the misspelling is reported.
        faults = [fault for fault in error.errors() if fault["type"] == "extra_forbidden"] or error.errors()
        raise InputError(f"{source}: " + "; ".join(dict.fromkeys(_explain(f, kind) for f in faults))) from error


def _resolve_path(config: Path, name: Any) -> Any:
    """Resolves an input's path against the config's folder, if it exists there."""
    if isinstance(name, list):
        return [_resolve_path(config, each) for each in name]
    if isinstance(name, str) and name:
        label, equals, location = name.rpartition("=")
        for prefix, path in (("", name), (label + equals, location)):
            if (config.parent / path).exists():
                return prefix + str(config.parent / path)
    return name


def _read(path: Path) -> dict[str, Any]:
    try:
        raw = path.read_bytes()
        if path.suffix == ".json":
            return dict(json.loads(raw).get("settings", {}))
        return tomllib.loads(raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read the config {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from error
    except json.JSONDecodeError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    except tomllib.TOMLDecodeError as error:
        advice = " Put text with backslashes in 'single quotes'." if "'\\'" in str(error) else ""
        raise InputError(f"{path} is not valid TOML: {error}.{advice}") from error


def _apply_override(values: dict[str, Any], override: str) -> None:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not key:
        raise InputError(f"--set {override!r} is not of the form key=value")
    *sections, name = key.split(".")
    for section in sections:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise InputError(f"--set {key}: {section} is a value, and has no settings of its own")
    if key in ("steps", "epochs"):  # each replaces the other
        values.pop("steps" if key == "epochs" else "epochs", None)
    if not text and (field := dict(iter_settings()).get(key)) is not None and field.default is None:
        values.pop(name, None)
    else:
        values[name] = _parse_value(key, text)


def _parse_value(key: str, text: str) -> Any:
    """Parses a value as TOML. Bare text needs no quotes, and `output=2024` stays text because that setting is text."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        return {"True": True, "False": False}.get(text, text)
    if isinstance(value, str | list | dict) or (field := dict(iter_settings()).get(key)) is None:
        return value
    try:
        return TypeAdapter(field.annotation or str).validate_python(text, strict=True)
    except ValidationError:
        return value


def _refuse_unescaped_latex(value: Any, where: str) -> None:
    if isinstance(value, str) and _UNESCAPED_LATEX.search(value):
        raise InputError(
            f"{where} has a control character where a LaTeX command such as \\boxed was meant. "
            "Put the text in 'single quotes', or double its backslashes."
        )
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            _refuse_unescaped_latex(inner, f"{where}: {key}")


def _explain(fault: ErrorDetails, kind: type[Section]) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"{key} is required"
    if fault["type"] == "extra_forbidden":
        return _explain_unknown_key(key, fault["input"], kind)
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if fault["type"] == "model_type":
        message = f"should be a table, as in [{key}]"
    shown = "" if isinstance(fault["input"], dict) or key.endswith("url") else f" (got {fault['input']!r})"
    return f"{key} {message}{shown}".strip()


def _explain_unknown_key(key: str, value: Any, kind: type[Section]) -> str:
    while isinstance(value, dict) and value:  # name a setting of the unknown table, so that one can be suggested
        name, value = next(iter(value.items()))
        key = f"{key}.{name}"
    leaf = key.rpartition(".")[2]
    if leaf in _SAMPLING_FILTERS:
        return f"{key} is refused: it would sample from another distribution than the loss assumes"
    known = [name for name, _ in iter_settings(kind)]
    nearest = (
        difflib.get_close_matches(key, known, 1, 0.85)
        or difflib.get_close_matches(key, [name for name in known if name.rpartition(".")[2] == leaf], 1, 0)
        or difflib.get_close_matches(key, known, 1, 0)
    )
    return f"unknown key {key}; did you mean {nearest[0]}?"
