"""Checks what this machine has, and whether the configured services answer."""

import asyncio
import os
import platform
import shutil
from collections.abc import Callable, Iterator
from contextlib import aclosing, closing
from dataclasses import dataclass
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import platformdirs
import redis
from huggingface_hub import constants, try_to_load_from_cache

from hintrl.cli.doctor.sandbox import check_sandbox
from hintrl.config.settings import Config, ModelConfig
from hintrl.stack.child_process import own_sandbox
from hintrl_client import AsyncHintClient, AsyncInferenceClient, AsyncRewardClient, HintrlError
from hintrl_client.redaction import without_secrets
from hintrl_client.transport import AsyncClient
from hintrl_services.common.database import Database
from hintrl_services.common.settings import usable_cores
from hintrl_services.common.urls import check_redis_url, parse_database_url
from hintrl_services.hints.settings import HintSettings
from hintrl_services.hints.teacher import HttpTeacher
from hintrl_services.reward.code.errors import NoSandboxError
from hintrl_services.reward.code.settings import CodeSettings

OK, ABSENT, SKIPPED, FAILED = "ok", "absent", "skipped", "FAILED"

_EXTRAS = dict.fromkeys(("torch", "transformers", "deepspeed", "peft"), "train") | {"vllm": "vllm", "trl": "trl"}
_TIMEOUT = 5


@dataclass(frozen=True)
class Check:
    name: str
    state: str
    detail: str


def run_check(name: str, check: Callable[..., str], *args: object) -> Check:
    """Calls `check(*args)`, which returns its detail or raises."""
    try:
        return Check(name, OK, check(*args))
    except (HintrlError, OSError, ImportError, RuntimeError, ValueError, redis.RedisError) as error:
        return Check(name, FAILED, str(error).strip().partition("\n")[0])


def _software() -> Iterator[Check]:
    yield Check("hintrl", OK, f"{version('hintrl')} on Python {platform.python_version()}")
    for name, extra in _EXTRAS.items():
        try:
            yield Check(name, OK, version(name))
        except PackageNotFoundError:
            yield Check(name, ABSENT, f"the `{extra}` extra installs it")
            continue
        if name == "torch":
            yield run_check("device", _device)
    for program, use in (("c++", "vLLM's kernels may need one"), ("nvcc", "the trainer compiles nothing")):
        yield Check(program, OK, path) if (path := shutil.which(program)) else Check(program, ABSENT, use)


def _device() -> str:
    import torch

    if not torch.cuda.is_available():
        reason = "no GPU is visible" if torch.version.cuda else "this torch is built without CUDA"
        return f"{usable_cores()} CPU cores ({torch.backends.cpu.get_cpu_capability()}); {reason}"
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    torch.ones(1, device="cuda").sum().item()  # a driver that is too old shows only now
    return ", ".join(f"{card.name} ({card.total_memory / 2**30:.0f} GiB)" for card in cards)


def _folder(path: Path) -> str:
    nearest = next(each for each in (path, *path.absolute().parents) if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise OSError(f"{nearest} is not a folder that can be written to")
    return f"{path}, {shutil.disk_usage(nearest).free / 1e9:.0f} GB free"


def _ping(peer: AsyncClient | HttpTeacher, url: str) -> str:
    async def ask() -> None:
        async with aclosing(peer):
            await peer.check()

    asyncio.run(ask())
    return without_secrets(url)


def _database(url: str) -> str:
    with closing(Database(parse_database_url(url))) as database:
        database.check()
        return database.name


def _redis(url: str) -> str:
    with redis.Redis.from_url(check_redis_url(url), socket_connect_timeout=_TIMEOUT, socket_timeout=_TIMEOUT) as client:
        client.ping()
    return without_secrets(url.strip())


def sandbox_check() -> Check:
    """A sandbox that is missing fails only if HINTRL_SANDBOX asks for it, since maths needs none."""
    settings = CodeSettings.from_environment(sandbox=own_sandbox())
    try:
        return Check("sandbox", OK, check_sandbox(settings))
    except HintrlError as error:
        is_optional = isinstance(error, NoSandboxError) and os.environ.get("HINTRL_SANDBOX") != "bubblewrap"
        return Check("sandbox", ABSENT if is_optional else FAILED, str(error).partition("\n")[0])


def model_is_local(model: ModelConfig) -> bool:
    """Returns whether the model is a local folder, or in the hub's cache."""
    try:
        return Path(model.name).expanduser().is_dir() or isinstance(
            try_to_load_from_cache(model.name, "config.json", revision=model.revision), str
        )
    except ValueError:  # it is no hub id either
        return False


def _check_config(config: Config) -> Iterator[Check]:
    name = config.model.name
    here = model_is_local(config.model)
    yield (
        run_check("model", lambda: str(config.model.source))
        if here
        else Check("model", ABSENT, f"{name} is in no folder or cache here")
    )
    yield run_check("output", _folder, Path(config.output).expanduser())
    clients = {"reward": AsyncRewardClient, "hints": AsyncHintClient, "inference": AsyncInferenceClient}
    for service, kind in clients.items():
        if url := getattr(config.services, f"{service}_url"):
            yield run_check(service, _ping, kind(url, timeout=_TIMEOUT, retry_for=0), url)
        else:
            yield Check(service, OK, "the run starts its own")
    if config.services.weights_dir:
        yield run_check("weights folder", _folder, Path(config.services.weights_dir).expanduser())
    if config.audit.url:
        yield run_check("audit", _database, config.audit.url)


def diagnose(config: Config | None) -> Iterator[Check]:
    settings = HintSettings.from_environment(teacher_retry_for=0)
    yield from _software()
    yield run_check("hintrl's cache", _folder, platformdirs.user_cache_path("hintrl"))
    yield run_check("model cache", _folder, Path(constants.HF_HUB_CACHE))
    yield sandbox_check()
    if url := settings.redis_url:
        yield run_check("Redis", _redis, url)
    else:
        yield Check("Redis", ABSENT, "without HINTRL_REDIS_URL, caches are in memory")
    if url := settings.database_url:
        yield run_check("hint store", _database, url)
    if teacher := settings.http_teacher():
        yield run_check("teacher", _ping, teacher, str(settings.teacher_url))
    else:
        yield Check("teacher", ABSENT, "without HINTRL_TEACHER_URL, no hints are generated")
    if config:
        yield from _check_config(config)
