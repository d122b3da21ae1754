"""Reads a TOML config and `--set` overrides, and explains what is wrong with them."""

import difflib
import json
import logging
import os
import re
import tomllib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from hintrl.config.data_settings import DataConfig, ReaderConfig
from hintrl.config.reward_settings import BonusConfig, split_function
from hintrl.config.sections import Section
from hintrl.config.settings import Config, EvalConfig, SamplingConfig, TaskConfig
from hintrl.runtime.encodings import detect_encoding
from hintrl_client import InputError
from hintrl_client.redaction import without_passwords
from hintrl_client.text import storable

log = logging.getLogger(__name__)

SectionT = TypeVar("SectionT", bound=Section)

_MAX_BYTES = 2**20
_MAX_DEPTH = 32
_MAX_FAULTS = 20
_TOO_DEEP = f"is nested too deeply: the limit is {_MAX_DEPTH} levels"
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+){{{_MAX_DEPTH}}}""")
_INPUT_PATHS = (("model", "name"), ("data", "train"), ("data", "eval"))
_MAY_BE_SECRET = re.compile(r"url$|^vllm\.(?:args|command)|^(?:vllm|audit|services)$")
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
    values = read_settings(path := Path(path))
    for section, key in _INPUT_PATHS:
        if isinstance(table := values.setdefault(section, {}), dict) and key in table:
            table[key] = _resolve_path(path, table[key])
    _apply_overrides(values, overrides, path)
    return parse_section(Config, values, str(path))


def load_sampling_config(path: Path | None, model: str, overrides: Sequence[str] = ()) -> SamplingConfig:
    """Returns the settings for evaluating `model`, from a TOML config or a run's run.json."""
    values: dict[str, Any] = {"rollout": {"max_tokens": 4096}}
    if path is not None:
        training_only = Config.model_fields.keys() - SamplingConfig.model_fields.keys()
        values = {key: value for key, value in read_settings(path).items() if key not in training_only}
        if isinstance(named := values.get("model"), dict):
            if named.get("name") != model:
                named.pop("revision", None)
            # Trust is for the model that the config names. A run's folder may come from anywhere, and grants none.
            if named.get("name") != model or path.suffix == ".json":
                named.pop("trust_remote_code", None)
        if path.suffix == ".json":
            # The run's services and GPUs may be long gone, and run.json has no passwords.
            values = {key: value for key, value in values.items() if key not in ("services", "vllm")}
            # A subset and few samples keep evaluations during training cheap, but would spoil a final score.
            stored = values.get("eval")
            values["eval"] = {"max_tokens": stored.get("max_tokens") if isinstance(stored, dict) else None}
    _apply_overrides(values, [*overrides, f"model.name={json.dumps(model, ensure_ascii=False)}"], path)
    return parse_section(SamplingConfig, values, str(path or "the options"))


def load_task_config(path: Path | None, overrides: Sequence[str] = (), flags: ReaderConfig | None = None) -> TaskConfig:
    """Returns the task's settings in a TOML config or a run.json. The reader's `flags` that were given win."""
    values = read_settings(path) if path else {}
    if path and path.suffix == ".json":  # its services may be long gone
        values.pop("services", None)
    _apply_overrides(values, overrides, path)
    others = Config.model_fields.keys() - TaskConfig.model_fields.keys()
    values = {key: value for key, value in values.items() if key not in others}
    if isinstance(data := values.get("data", {}), dict):
        of_run = DataConfig.model_fields.keys() - ReaderConfig.model_fields.keys()
        given = flags.model_dump(exclude_defaults=True) if flags else {}
        given |= flags.model_dump(include=flags.model_fields_set & {"reading"}) if flags else {}
        if isinstance(columns := data.get("columns", {}), dict):
            given["columns"] = columns | given.get("columns", {})
        values["data"] = {key: value for key, value in data.items() if key not in of_run} | given
    return parse_section(TaskConfig, values, str(path or "the options"))


def parse_section(kind: type[SectionT], values: dict[str, Any], source: str) -> SectionT:
    _check_values(values, source, source)
    try:
        return kind.model_validate(values)
    except ValidationError as error:
        # A misspelt key also makes the right one missing, so only the misspelling is reported.
        faults = [fault for fault in error.errors() if fault["type"] == "extra_forbidden"] or error.errors()
        explained = dict.fromkeys(_explain(_with_bonus_name(fault, values), kind) for fault in faults[:_MAX_FAULTS])
        raise InputError(f"{source}: " + "; ".join(explained)) from None  # pydantic's error shows secrets


def _resolve_path(config: Path, name: Any) -> Any:
    """Resolves an input's path against the config's folder, if it exists there."""
    if isinstance(name, list):
        return [_resolve_path(config, each) if isinstance(each, str) else each for each in name]
    if isinstance(name, str) and name:
        label, equals, location = name.rpartition("=")
        for prefix, path in (("", name), (label + equals, location)):
            whole = re.sub(r"(?i)(?<=\.xls[xm])@.*|(?<=[^/])@[\w.-]+$", "", path)  # without a sheet or a split
            # Path.exists raises on a name that is too long.
            if any(os.path.exists(config.parent / each) for each in (path, whole)):  # noqa: PTH110
                return prefix + str(config.parent / path)
    return name


def _apply_overrides(values: dict[str, Any], overrides: Sequence[str], config: Path | None) -> None:
    """Applies `--set`. A function's file is first looked for where it was named: beside the config, or here."""
    folders = [config.parent, Path()] if config else [Path()]
    _resolve_functions(values, folders)
    for override in overrides:
        _apply_override(values, override)
    _resolve_functions(values, folders[::-1])


def _resolve_functions(values: dict[str, Any], folders: Sequence[Path]) -> None:
    """Makes the paths of the functions' files absolute, so that run.json names them from any directory."""
    if not isinstance(reward := values.get("reward"), dict):
        return
    bonuses = reward.get("bonus")
    for table in (reward, *(bonuses if isinstance(bonuses, list) else ())):
        if isinstance(table, dict) and isinstance(spec := table.get("function"), str) and storable(spec) == spec:
            file, name = split_function(spec.strip())
            if file.endswith(".py"):
                # os.path, unlike Path, takes a name that is too long or a home that is unknown without raising.
                paths = [os.path.abspath(folder / os.path.expanduser(file)) for folder in folders]  # noqa: PTH100, PTH111
                table["function"] = f"{next(filter(os.path.isfile, paths), paths[0])}:{name}"


def read_settings(path: Path) -> dict[str, Any]:
    """Returns the unchecked values in a TOML config, or in a run's run.json."""
    try:
        with path.open("rb") as file:
            raw = file.read(_MAX_BYTES + 1) if path.suffix != ".json" else file.read()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read the config {path}: {getattr(error, 'strerror', error)}") from error
    if path.suffix == ".json":
        return _stored_settings(path, raw)
    if len(raw) > _MAX_BYTES:
        raise InputError(f"{path} is longer than the limit of 1 MB for a config. Is it the data?")
    if (encoding := detect_encoding(raw)) is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16, UTF-32 or Windows-1252. Save it as UTF-8.")
    if encoding == "cp1252":
        log.warning("%s is read as Windows-1252. If it is in another code page, save it as UTF-8.", path)
    try:
        return _parse_toml(raw.decode(encoding).removeprefix("\ufeff"), str(path))
    except ValueError as error:
        advice = " Put text with backslashes in 'single quotes'." if "'\\'" in str(error) else ""
        raise InputError(f"{path} is not valid TOML: {error}.{advice}") from error


def _stored_settings(path: Path, raw: bytes) -> dict[str, Any]:
    try:
        manifest = json.loads(raw)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(settings := manifest.get("settings", {}) if isinstance(manifest, dict) else None, dict):
        raise InputError(f"{path} is no run's run.json, and a config is written in TOML")
    return settings


def _parse_toml(text: str, source: str) -> dict[str, Any]:
    if _DEEP_KEY.search(text):  # tomllib's time and memory grow with the square of a key's depth
        raise InputError(f"{source} {_TOO_DEEP}")
    try:
        return tomllib.loads(text)
    except RecursionError as error:
        raise InputError(f"{source} {_TOO_DEEP}") from error


def _apply_override(values: dict[str, Any], override: str) -> None:
    key, equals, text = (part.strip() for part in override.partition("="))
    if not equals or not key:
        raise InputError(f"--set {without_passwords(override)!r:.200} is not of the form key=value")
    *sections, name = key.split(".")
    if len(sections) >= _MAX_DEPTH:
        raise InputError(f"--set {key[:40]}... {_TOO_DEEP}")
    is_of_bonus = sections[:2] == ["reward", "bonus"]
    for section in sections[:1] if is_of_bonus else sections:
        values = values.setdefault(section, {})
        if not isinstance(values, dict):
            raise InputError(f"--set {key}: {section} is a value, and has no settings of its own")
    if is_of_bonus:
        values = _bonus_table(values, key)
    if key in ("steps", "epochs"):  # each replaces the other
        values.pop("steps" if key == "epochs" else "epochs", None)
    if not text and (field := dict(iter_settings()).get(key)) is not None and field.default is None:
        values.pop(name, None)
    else:
        values[name] = _parse_value(key, text)


def _bonus_table(reward: dict[str, Any], key: str) -> dict[str, Any]:
    """Returns the table of the bonus that `reward.bonus.NAME.SETTING` names, which is added if there is none."""
    parts, bonuses = key.split("."), reward.setdefault("bonus", [])
    if len(parts) != 4:
        raise InputError(f"--set {key[:200]}: a bonus is set by its name, as in reward.bonus.format.weight=0.2")
    if not isinstance(bonuses, list):
        raise InputError(f"--set {key[:200]}: reward.bonus should be a list of tables, each a [[reward.bonus]]")
    for table in bonuses:
        if isinstance(table, dict) and table.get("name") == parts[2]:
            return table
    bonuses.append(added := {"name": parts[2]})
    return added


def _parse_value(key: str, text: str) -> Any:
    """Parses a value as TOML. Bare text needs no quotes, and `output=2024` stays text because that setting is text."""
    try:
        value, *further_lines = _parse_toml(f"value = {text}", f"--set {key}").values()
    except ValueError:
        return {"True": True, "False": False}.get(text, text)
    if further_lines:
        return text
    if isinstance(value, str | list | dict) or (field := dict(iter_settings()).get(key)) is None:
        return value
    try:
        return TypeAdapter(field.annotation or str).validate_python(text, strict=True)
    except ValidationError:
        return value


def _check_values(value: Any, where: str, source: str, depth: int = 0) -> None:
    """Refuses LaTeX that TOML has eaten, and values that could be neither shown nor stored."""
    if depth > _MAX_DEPTH:
        raise InputError(f"{where[: len(source) + 40]}... {_TOO_DEEP}")
    if isinstance(value, int) and abs(value) >= 2**64:
        raise InputError(f"{where} is too large a number")
    if isinstance(value, str) and storable(value) != value:
        raise InputError(f"{where} has a NUL character, or a byte that is not UTF-8")
    if isinstance(value, str) and _UNESCAPED_LATEX.search(value):
        raise InputError(
            f"{where} has a control character where a LaTeX command such as \\boxed was meant. "
            "Put the text in 'single quotes', or double its backslashes."
        )
    if isinstance(value, dict | list):
        for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
            _check_values(key, where, source)
            _check_values(inner, f"{where}: {str(key)[:100]}", source, depth + 1)


def _with_bonus_name(fault: ErrorDetails, values: dict[str, Any]) -> ErrorDetails:
    """Puts a bonus's name in place of its index, as `--set` has it."""
    match fault["loc"]:
        case ("reward", "bonus", int(index), *rest) if rest:
            name = values["reward"]["bonus"][index].get("name")
            if isinstance(name, str) and rest != ["name"]:
                return {**fault, "loc": ("reward", "bonus", name[:64], *rest)}
    return fault


def _explain(fault: ErrorDetails, kind: type[Section]) -> str:
    key = ".".join(map(str, fault["loc"]))
    if fault["type"] == "missing":
        return f"{key} is required"
    if fault["type"] == "extra_forbidden":
        return _explain_unknown_key(key, fault["input"], kind)
    message = fault["msg"].removeprefix("Value error, ").replace("Input should", "should")
    if fault["type"] == "model_type":
        message = f"should be a table, as in [{key}]"
    if isinstance(fault["input"], dict) or _MAY_BE_SECRET.search(key):
        return f"{key} {message}".strip()
    return f"{key} {message} (got {without_passwords(repr(fault['input'])):.200})".strip()


def _explain_unknown_key(key: str, value: Any, kind: type[Section]) -> str:
    while isinstance(value, dict) and value:  # name a setting of the unknown table, so that one can be suggested
        name, value = next(iter(value.items()))
        key = f"{key}.{name}"
    key = key[:200]
    leaf = key.rpartition(".")[2]
    if key.startswith("reward.bonus."):
        return f"unknown key {key}; a bonus has {', '.join(BonusConfig.model_fields)}"
    if leaf in _SAMPLING_FILTERS and key.startswith("eval."):
        return f"unknown key {key}; an evaluation takes top_p and top_k"
    if leaf in _SAMPLING_FILTERS:
        instead = f". Evaluations take eval.{leaf}" if leaf in EvalConfig.model_fields else ""
        return f"{key} is refused: it would sample from another distribution than the loss assumes{instead}"
    known = [name for name, _ in iter_settings(kind)]
    nearest = (
        difflib.get_close_matches(key, known, 1, 0.85)
        or difflib.get_close_matches(key, [name for name in known if name.rpartition(".")[2] == leaf], 1, 0)
        or difflib.get_close_matches(key, known, 1, 0)
    )
    return f"unknown key {key}; did you mean {nearest[0]}?"
