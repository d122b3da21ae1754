"""`hintrl serve`."""

import logging
import socket
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer
from typer import Option

from hintrl.cli.options import Revision, TrustRemoteCode

if TYPE_CHECKING:
    from fastapi import FastAPI

log = logging.getLogger(__name__)


Service = Literal["reward", "hints", "inference", "dashboard"]

_PORTS = {"reward": 8101, "hints": 8102, "inference": 8103, "dashboard": 8104}


def serve(
    service: Service,
    host: Annotated[str, Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[int | None, Option(min=0, max=65535, help="By default 8101 to 8104, in the order above.")] = None,
    allow_no_key: Annotated[
        bool,
        Option(
            "--allow-no-key",
            help="Without HINTRL_API_KEY, listen beyond loopback, and under any name if none is listed.",
        ),
    ] = False,
    allowed_host: Annotated[
        list[str] | None,
        Option(metavar="HOST", help="Without a key, also answer under this name, such as a proxy's. Repeatable."),
    ] = None,
    grader: Annotated[
        list[str] | None,
        Option(metavar="NAME=FILE.py:FUNCTION", help="Reward: grade the kind NAME with this function. Repeatable."),
    ] = None,
    model: Annotated[str | None, Option(help="Inference: the base model.")] = None,
    revision: Revision = None,
    trust_remote_code: TrustRemoteCode = False,
    vllm_url: Annotated[list[str] | None, Option(help="Inference: a running vLLM server. Repeatable.")] = None,
    vllm_replica: Annotated[
        list[str] | None, Option(metavar="GPUS", help="Inference: start vLLM on `0`, `0,1` or `cpu`. Repeatable.")
    ] = None,
    vllm_command: Annotated[str | None, Option(help="Inference: what starts vLLM [vllm serve].")] = None,
    db: Annotated[
        list[str] | None,
        Option(metavar="URL_OR_FOLDER", help="Dashboard: an audit, or a folder of runs. Repeatable."),
    ] = None,
    inherited: Annotated[int | None, Option("--socket", hidden=True)] = None,
) -> None:
    """Run one service. HINTRL_* variables configure it."""
    from hintrl_services.common import server
    from hintrl_services.common.hosts import ANY_HOST
    from hintrl_services.common.settings import ServiceSettings

    inference: dict[str, Any] = {"model": model, "vllm_command": vllm_command}
    inference |= {"model_revision": revision, "trust_remote_code": trust_remote_code or None}
    inference |= {"vllm_urls": " ".join(vllm_url or ()) or None, "vllm_replicas": " ".join(vllm_replica or ()) or None}
    if service != "inference" and any(inference.values()):
        raise typer.BadParameter("--model, its options and --vllm-* are for the inference service")
    if grader and service != "reward":
        raise typer.BadParameter("--grader is for the reward service")
    if db and service != "dashboard":
        raise typer.BadParameter("--db is for the dashboard")
    common = ServiceSettings.from_environment(allowed_hosts=",".join(allowed_host or ()) or None)
    hosts = f"{common.allowed_hosts},{host}" if common.allowed_hosts.strip(", ") or not allow_no_key else ANY_HOST
    if inherited is None:
        may_be_public = bool(common.api_key) or allow_no_key
        listener = server.listen(host, _PORTS[service] if port is None else port, may_be_public=may_be_public)
    else:
        server.exit_with_parent()
        listener = socket.socket(fileno=inherited)
        listener.set_inheritable(False)

    def announce() -> None:
        address = f"[{host}]" if ":" in host else host
        log.info(f"the {service} service is at http://{address}:{listener.getsockname()[1]}; its routes are at /docs")

    server.serve(_app(service, hosts, inference, db or [], grader or []), listener, announce)


def _app(service: Service, hosts: str, inference: dict[str, Any], audits: list[str], graders: list[str]) -> "FastAPI":
    if service == "reward":
        from hintrl.records.problem import Problem
        from hintrl_services.reward import app as reward
        from hintrl_services.reward.settings import GraderSettings

        named = GraderSettings.from_environment(allowed_hosts=hosts, graders=",".join(graders) or None)
        return reward.create_app(named, Problem)
    if service == "hints":
        from hintrl.records.problem import Problem
        from hintrl_services.hints import app as hints
        from hintrl_services.hints.settings import HintSettings

        return hints.create_app(HintSettings.from_environment(allowed_hosts=hosts), Problem)
    if service == "dashboard":
        from hintrl.dashboard import app as dashboard

        return dashboard.create_app(dashboard.DashboardSettings.from_environment(allowed_hosts=hosts), audits)
    from hintrl_services.inference.settings import InferenceSettings

    settings = InferenceSettings.from_environment(allowed_hosts=hosts, **inference)
    from hintrl_services.inference.app import create_app

    return create_app(settings)
