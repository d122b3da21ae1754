"""An HTTP server that answers as a test scripts it, for the faults that real services do not have on demand."""

import asyncio
import json
import threading
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@dataclass
class Scripted:
    url: str = ""
    bodies: list = field(default_factory=list)
    headers: list = field(default_factory=list)


@contextmanager
def scripted_server(answer):
    """`answer(body, number)` gives (status, JSON[, headers]), or None to drop the connection."""
    seen, lock = Scripted(), threading.Lock()

    class Handler(BaseHTTPRequestHandler):
        def respond(self):
            body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
            with lock:
                number = len(seen.bodies)
                seen.bodies.append(body)
                seen.headers.append(self.headers)
            if (reply := answer(body, number)) is None:
                return
            status, content, headers = (*reply, {})[:3]
            with suppress(ConnectionError):  # the caller may have timed out
                self.send_response(status)
                for name, value in {"content-type": "application/json", **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(json.dumps(content).encode())

        do_GET = do_HEAD = do_POST = do_PUT = respond

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 128

    with Server(("127.0.0.1", 0), Handler) as server:
        seen.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield seen
        finally:
            server.shutdown()


def says(text, finish_reason="stop"):
    """A reply of an OpenAI-compatible server."""
    return 200, {"choices": [{"message": {"role": "assistant", "content": text}, "finish_reason": finish_reason}]}


@contextmanager
def scripted_teacher(answer):
    """`answer(request, number)` gets the text of the last message. `asked` lists those texts."""
    asked, lock = [], threading.Lock()

    def respond(body, _):
        if body is None:
            return 404, {}
        with lock:
            asked.append(body["messages"][-1]["content"])
            number = len(asked) - 1
        return answer(asked[number], number)

    with scripted_server(respond) as server:
        server.asked, server.variables = asked, {"teacher_url": server.url, "teacher_model": "sage"}
        yield server


@asynccontextmanager
async def raw_server(first, repeated=b"", pause=0.05):
    """Sends `first`, and then `repeated` until the caller leaves."""

    async def handle(reader, writer):
        with suppress(ConnectionError):
            await reader.readuntil(b"}")
            writer.write(first)
            while not reader.at_eof():
                writer.write(repeated)
                await writer.drain()
                await asyncio.sleep(pause)
        writer.close()

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
