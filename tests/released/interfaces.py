"""Lists what the hintrl on the path offers, a line for each name. As a script, it prints the list."""

import dataclasses
import inspect
import re
import tempfile
import typing
from importlib import import_module
from pathlib import Path

import pydantic
import typer

import hintrl
import hintrl_client
from hintrl.cli import app

ADAPTERS = {
    "trl_trainer": ["HintGRPOTrainer"],
    "trl_reward": ["TrlReward"],
    "verl_reward": ["compute_score", "compute_scores"],
}


def _parameters(name, function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        by_position = parameter.kind is parameter.POSITIONAL_OR_KEYWORD
        yield f"{name}({parameter.name})" + f" at {position}" * by_position


def _python(name, value):
    yield name
    if inspect.isfunction(value):
        yield from _parameters(name, value)
    if inspect.isclass(value):
        fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
        fields += value.model_fields if issubclass(value, pydantic.BaseModel) else []
        yield from (f"{name}.{field}" for field in fields if not field.startswith("_"))
        for owner in (base for base in value.__mro__ if base.__module__.startswith("hintrl")):
            for member, each in vars(owner).items():
                # Only a run makes a Slot.
                if not member.startswith(("_", "model_")) or (member == "__init__" and value is not hintrl.Slot):
                    yield from _python(f"{name}.{member}", each)


def python_names():
    modules = {hintrl: hintrl.__all__, hintrl_client: hintrl_client.__all__}
    modules |= {import_module(f"hintrl_client.{module}"): names for module, names in ADAPTERS.items()}
    for module, names in modules.items():
        for name in names:
            yield from _python(f"{module.__name__}.{name}", getattr(module, name))
    yield from _python("a rollout", typing.get_args(typing.get_type_hints(hintrl.Group)["rollouts"])[0])


def flags(name="hintrl", command=None):
    command = command or typer.main.get_command(app)
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    yield from (f"{name}, argument {position}" for position, _ in enumerate(arguments))
    for option in (each for each in command.params if each not in arguments):
        yield from (f"{name} {flag}" for flag in (*option.opts, *option.secondary_opts))
    for word, subcommand in getattr(command, "commands", {}).items():
        yield f"{name} {word}"
        yield from flags(f"{name} {word}", subcommand)


def _fields(path, schema, document):
    """Yields the path of every field under a JSON schema, and every value that one names."""
    if reference := schema.get("$ref"):
        schema = document
        for key in reference.split("/")[1:]:
            schema = schema[key]
    offered = schema.get("examples", ()) if "pattern" in schema or "maximum" in schema else schema.get("enum", ())
    yield from (f"{path} = {value}" for value in offered)
    for inner in (*schema.get("anyOf", ()), *filter(None, [schema.get("items")])):
        yield from _fields(path, inner, document)
    for name, inner in schema.get("properties", {}).items():
        yield f"{path}.{name}"
        yield from _fields(f"{path}.{name}", inner, document)


def settings():
    schema = hintrl.Config.model_json_schema()
    yield from _fields("config", schema, schema)
    page = Path(hintrl.__file__).parents[2] / "docs/configuration.md"
    yield from re.findall(r"(?m)^\| `(HINTRL_\w+)`", page.read_text())


def routes(folder):
    stored = {"database_url": f"sqlite:///{folder}/empty.db"}
    for module, options, arguments in [
        ("hintrl_services.reward", {}, ()),
        ("hintrl_services.hints", stored, ()),
        ("hintrl_services.inference", {"model": "unused"}, ()),
        ("hintrl.dashboard", stored, ([],)),
    ]:
        create_app = import_module(f"{module}.app").create_app
        document = create_app(typing.get_type_hints(create_app)["settings"](**options), *arguments).openapi()
        for path, methods in document["paths"].items():
            for method, operation in methods.items():
                yield (route := f"{module.rpartition('.')[2]}: {method.upper()} {re.sub('{.*?}', '{}', path)}")
                yield from (f"{route}?{p['name']}" for p in operation.get("parameters", ()) if p["in"] == "query")
                bodies = {"request": operation.get("requestBody", {}), "response": operation["responses"]["200"]}
                for side, body in bodies.items():
                    schema = body.get("content", {}).get("application/json", {}).get("schema", {})
                    yield from _fields(f"{route} {side}", schema, document)


def offered():
    with tempfile.TemporaryDirectory() as folder:
        return {*python_names(), *flags(), *settings(), *routes(folder)}


if __name__ == "__main__":
    print("\n".join(sorted(offered())))
