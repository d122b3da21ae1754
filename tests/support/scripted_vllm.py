"""vLLM's routes with faults on demand. A sample is one token, which tells what weights it came from.

As a script, it takes vLLM's command line.
"""

import json
import math
import sys
import threading
import zlib
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tokenizers import Tokenizer


def token_of(folder):
    return zlib.crc32(min(Path(folder).glob("*.safetensors")).read_bytes()) % 10**6


class ScriptedVllm:
    def __init__(self, model, *, mode="processed_logprobs", faults=None):
        """`faults` maps a route to the replies that it gives first: a status, None to hang up, or an Event to await."""
        self.model, self.mode, self.faults, self.calls = model, mode, faults or {}, []
        self.tokenizer = Tokenizer.from_file(f"{model}/tokenizer.json")
        self.restart()

    def restart(self):
        self.token, self.label, self.paused = token_of(self.model), "default", False

    def answer(self, path, body):
        self.calls.append(path)
        if self.faults.get(path):
            self.token = -1 if path == "/collective_rpc" else self.token  # a failed reload leaves mixed weights
            fault = self.faults[path].pop(0)
            if isinstance(fault, threading.Event):
                fault.wait(60)
            elif callable(fault):
                fault()
            return (fault, {}) if isinstance(fault, int) else self.answer(path, body) if callable(fault) else None
        if path == "/v1/completions":
            return (
                (503, {})
                if self.paused
                else (200, {"choices": [self._choice(i, body) for i in range(body.get("n", 1))]})
            )
        self.paused = {"/pause": True, "/resume": False}.get(path, self.paused)
        self.label = body["new_version"] if path == "/update_weight_version" else self.label
        self.token = token_of(body["kwargs"]["weights_path"]) if path == "/collective_rpc" else self.token
        return 200, {
            "/v1/models": lambda: {"data": [{"id": "m", "root": str(self.model), "max_model_len": 512}]},
            "/weight_info": lambda: {"weight_version": self.label},
            "/weight_checker": lambda: {"checksums": {"all": self.token}},
            "/tokenize": lambda: {"tokens": self.tokenizer.encode(body["prompt"], add_special_tokens=False).ids},
            "/detokenize": lambda: {"prompt": self.tokenizer.decode(body["tokens"], skip_special_tokens=False)},
        }.get(path, dict)()

    def _choice(self, index, body):
        logits = [(3 - n / 10) / (body["temperature"] or 1 if "processed" in self.mode else 1) for n in range(20)]
        shift = math.log(sum(map(math.exp, logits))) if "logprobs" in self.mode else 0
        logprobs = {"token_logprobs": [-1.0], "top_logprobs": [{str(n): x - shift for n, x in enumerate(logits)}]}
        return {
            "index": index,
            "token_ids": [self.token],
            "logprobs": logprobs,
            "weight_versions": [{"version": self.label}],
        }

    @contextmanager
    def serving(self, port=0):
        vllm = self

        class Handler(BaseHTTPRequestHandler):
            protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
            closing = False

            def respond(self):
                """After a 500, uvicorn closes the connection unannounced. Here the next request always meets that."""
                body = json.loads(self.rfile.read(int(self.headers.get("content-length", 0))) or "null")
                if self.closing or not (reply := vllm.answer(self.path.partition("?")[0], body)):
                    self.close_connection = True
                    return
                self.closing = reply[0] == 500
                content = (reply[1] if isinstance(reply[1], str) else json.dumps(reply[1])).encode()
                self.send_response(reply[0])
                self.send_header("content-type", "application/json")
                self.send_header("content-length", str(len(content)))
                self.end_headers()
                self.wfile.write(content)

            do_GET = do_POST = respond

            def log_message(self, *arguments):
                pass

        with ThreadingHTTPServer(("127.0.0.1", port), Handler) as server:
            threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
            self.url = f"http://127.0.0.1:{server.server_port}"
            try:
                yield self
            finally:
                server.shutdown()


if __name__ == "__main__":
    options = dict(zip(sys.argv[2::2], sys.argv[3::2], strict=True))
    if "--fail" in options:
        sys.exit("ValueError: no room on the GPU\n  For further information visit errors.pydantic.dev/v/value_error")
    with ScriptedVllm(sys.argv[1], mode=options["--logprobs-mode"]).serving(int(options["--port"])):
        threading.Event().wait()
