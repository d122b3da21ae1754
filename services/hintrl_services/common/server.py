"""Runs an app under uvicorn, on its own or as the child of a run."""

import asyncio
import gc
import ipaddress
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable

import uvicorn
from fastapi import FastAPI

from hintrl_client import HintrlError, InputError

_SHUTDOWN_SECONDS = 30


def listen(host: str, port: int, *, may_be_public: bool) -> socket.socket:
    try:
        family, kind, protocol, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
    except (OSError, UnicodeError) as error:
        raise InputError(f"cannot resolve --host {host!r}: {error}") from error
    if not may_be_public and not ipaddress.ip_address(address[0]).is_loopback:
        raise InputError(
            f"--host {host} lets other machines call this service, and it has no key. "
            "Set HINTRL_API_KEY, or pass --allow-no-key if that is meant."
        )
    # asyncio sets TCP_NODELAY only on sockets that name their protocol. Without it a reply can wait 40 ms.
    listener = socket.socket(family, kind, protocol)
    try:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        listener.bind(address)
        listener.listen(2048)
    except OSError as error:
        listener.close()
        raise HintrlError(f"cannot listen on {host}:{port}: {error.strerror}. Choose another --port.") from error
    return listener


def serve(app: FastAPI, listener: socket.socket, on_ready: Callable[[], None]) -> None:
    """Serves until SIGINT or SIGTERM, then finishes the requests in progress and returns."""
    config = uvicorn.Config(
        app, lifespan="off", log_level="warning", timeout_graceful_shutdown=_SHUTDOWN_SECONDS, timeout_keep_alive=75
    )

    async def run() -> None:
        # uvicorn's own lifespan would bury a startup error in a traceback, and not let a signal end a slow start.
        async with app.router.lifespan_context(app):
            # uvicorn raises the signal again once it has shut down. A clean stop should exit with 0.
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: None)
            gc.freeze()  # a full garbage collection over the imported modules would stall a request for 50 ms
            on_ready()
            await uvicorn.Server(config).serve(sockets=[listener])

    asyncio.run(run())


def exit_with_parent() -> None:
    """Ends this process and its group when standard input closes, as it does even on `kill -9` of the parent."""

    def watch() -> None:
        while os.read(sys.stdin.fileno(), 1024):
            pass
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(1)
        if os.getpgrp() == os.getpid():
            os.killpg(os.getpid(), signal.SIGKILL)

    threading.Thread(target=watch, name="parent-watch", daemon=True).start()
