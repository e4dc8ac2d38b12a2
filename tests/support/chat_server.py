"""A scripted OpenAI-compatible server on loopback."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DROP = object()


@dataclass(frozen=True)
class Delay:
    """Wait, then do `then`."""

    seconds: float
    then: object = "late"


@dataclass(frozen=True)
class Trickle:
    """Send `start` as it is, then one more byte now and then for as long as anyone listens."""

    start: bytes = b"HTTP/1.1 200 OK\r\nContent-Length: 100000\r\n\r\n"


@dataclass(frozen=True)
class Call:
    path: str
    headers: dict
    body: dict | None
    time: float


@dataclass
class ChatServer:
    """`script` may be swapped while it serves. `peak` is the most chats that it held at once."""

    script: object
    models: object
    url: str = ""
    calls: list = field(default_factory=list)
    peak: int = 0

    @property
    def requests(self):
        """The JSON of every chat request, in order of arrival."""
        return [call.body for call in self.calls if call.body is not None]


def completion(text, finish="stop", **extra):
    choice = {"message": {"role": "assistant", "content": text}, "finish_reason": finish}
    return 200, {}, {"choices": [choice], **extra}


def error(status, message="It went wrong.", headers=None, **extra):
    return status, headers or {}, {"error": {"message": message, **extra}}


def in_turn(*steps):
    """A script that takes each step once, and the last from then on."""
    remaining = iter(steps)
    return lambda request: next(remaining, steps[-1])


def last_message(request):
    return request["messages"][-1]["content"]


@contextmanager
def chat_server(script, models=("judge",), aside=lambda request: None):
    """Yield a `ChatServer` that answers each chat with `script(request)`.

    That gives the answer's text, a (status, headers, body) whose body is bytes or JSON, a `Delay`,
    a `Trickle` or `DROP`. `models` are the names that it lists, or None for no such endpoint.
    A chat to which `aside` gives an answer is not recorded.
    """
    state = ChatServer(script, models)
    lock, closing, busy = threading.Lock(), threading.Event(), set()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.record(None)
            if self.path.endswith("/models") and state.models is not None:
                self.act((200, {}, {"data": [{"id": name} for name in state.models]}))
            else:
                self.act(error(404, "Not found"))

        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            if answer := aside(request):
                self.act(answer)
                return
            self.record(request)
            with lock:
                busy.add(self)
                state.peak = max(state.peak, len(busy))
            step = state.script(request) if self.path.endswith("/chat/completions") else error(404)
            while isinstance(step, Delay):
                closing.wait(step.seconds)
                step = step.then
            with lock:
                busy.remove(self)
            self.act(step)

        def record(self, body):
            state.calls.append(Call(self.path, dict(self.headers), body, time.monotonic()))

        def act(self, step):
            with suppress(ConnectionError):
                if isinstance(step, Trickle):
                    self.wfile.write(step.start)
                    while not closing.wait(0.01):
                        self.wfile.write(b" ")
                elif step is not DROP:
                    self.respond(*(completion(step) if isinstance(step, str) else step))

        def respond(self, status, headers, body):
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for name, value in {"Content-Length": len(data), **headers}.items():
                self.send_header(name, str(value))
            self.end_headers()
            self.wfile.write(data)

        def log_message(self, *args):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        state.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        try:
            yield state
        finally:
            closing.set()
            server.shutdown()
