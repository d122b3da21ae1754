"""`hintrl serve`."""

import logging
import socket
from enum import StrEnum
from typing import Annotated

import typer

log = logging.getLogger(__name__)


class Service(StrEnum):
    REWARD = "reward"
    HINTS = "hints"


_PORTS = {Service.REWARD: 8101, Service.HINTS: 8102}


def serve(
    service: Service,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: Annotated[
        int | None, typer.Option(min=0, max=65535, help="By default 8101 for reward and 8102 for hints.")
    ] = None,
    allow_no_key: Annotated[
        bool,
        typer.Option("--allow-no-key", help="Listen beyond loopback although HINTRL_API_KEY is not set."),
    ] = False,
    inherited: Annotated[int | None, typer.Option("--socket", hidden=True)] = None,
) -> None:
    """Run one service. HINTRL_* variables configure it."""
    from hintrl_services.common import server
    from hintrl_services.common.settings import ServiceSettings

    if inherited is None:
        guarded = bool(ServiceSettings.from_environment().api_key)
        listener = server.listen(host, _PORTS[service] if port is None else port, may_be_public=guarded or allow_no_key)
    else:
        server.exit_with_parent()
        listener = socket.socket(fileno=inherited)
        listener.set_inheritable(False)

    if service is Service.REWARD:
        from hintrl_services.reward import app as reward
        from hintrl_services.reward.grader import GraderSettings

        app = reward.create_app(GraderSettings.from_environment())
    else:
        from hintrl_services.hints import app as hints
        from hintrl_services.hints.settings import HintSettings

        app = hints.create_app(HintSettings.from_environment())
    if inherited is None:
        shown = f"[{host}]" if ":" in host else host
        log.info(
            "the %s service is at http://%s:%d; its routes are at /docs",
            service,
            shown,
            listener.getsockname()[1],
        )
    server.serve(app, listener)
