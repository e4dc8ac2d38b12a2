"""Calls to a device's server, one at a time, that outlast a dropped connection."""

from __future__ import annotations

import time
from collections.abc import Callable

from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.remote import RESUMES, bodies
from edgeeval.remote.endpoint import Endpoint
from edgeeval.remote.transport import Response, exchange

PAUSES_S = (1.0, 2.0, 4.0, 8.0, 15.0)
_LOOKUP_S = 20


class Link:
    """`name` is what errors call the server. `diagnose` may raise a better one after a failure."""

    def __init__(
        self, endpoint: Endpoint, name: str, diagnose: Callable[[], None] = lambda: None
    ) -> None:
        self.endpoint, self.name, self._diagnose = endpoint, name, diagnose

    def look(self, path: str) -> Response:
        """One GET, whatever comes of it."""
        return exchange(self.endpoint, path, None, _LOOKUP_S)

    def call(
        self,
        path: str,
        payload: object = None,
        *,
        timeout: float = _LOOKUP_S,
        heartbeat: str | None = None,
        is_final: Callable[[Response], bool] = lambda response: not response.is_transient,
    ) -> Response:
        """Ask until a response is final. A long call is left once `heartbeat` stops answering."""

        def is_alive() -> bool:
            return heartbeat is None or self.look(heartbeat).fault is None

        for pause in (0, *PAUSES_S):
            time.sleep(pause)
            response = exchange(self.endpoint, path, payload, timeout, is_alive)
            self.require_access(response)
            if is_final(response):
                return response
            self._diagnose()
        raise EdgeEvalError(
            f"{self.name} failed {len(PAUSES_S) + 1} times in a row, last with: "
            f"{self.trouble(response)}. Check the server and the connection. {RESUMES}"
        )

    def require_access(self, response: Response) -> None:
        variable = self.endpoint.variable
        if response.status in (401, 403):
            advice = f"Check the key in {variable}." if variable else "Add ,key=VARIABLE to it."
        elif 300 <= response.status < 400:
            advice = "Redirects are not followed: give the URL that it leads to."
        else:
            return
        raise InputError(f"{self.name} answered HTTP {response.status}. {advice}")

    def trouble(self, response: Response) -> str:
        if response.fault:
            return response.fault
        what = f"HTTP {response.status}" if response.status >= 300 else "a malformed answer"
        said = self.endpoint.quoted(bodies.complaint(response.body))
        return f"{what} ({said})" if said else what

    def refusal(self, response: Response) -> EdgeEvalError:
        return EdgeEvalError(f"{self.name} gave no reply: {self.trouble(response)}. {RESUMES}")
