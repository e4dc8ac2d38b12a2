"""The HTTP client of judges and devices: JSON calls with retries, bounded in time and in size.

A server's key is sent to that server alone, and is removed from all that comes back.
"""

from __future__ import annotations

import copy
import datetime
import email.utils
import ipaddress
import json
import os
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from edgeeval.errors import EdgeEvalError, InputError
from edgeeval.notices import Notice

RESUMES = "The same command resumes from here."
KEY_VARIABLE = "EDGEEVAL_API_KEY"
BACKOFF_S = 1.0
HEARTBEAT_S = 30.0
LONGEST_WAIT_S = 300
MAX_BODY_BYTES = 4 * 2**20
_LONGEST_BACKOFF_S = 30
_POLL_S = 0.05
_OPENAI = ("https", "api.openai.com")
# Narrower than a shell's rule, which many keys would pass.
_VARIABLE = re.compile(r"[A-Z]{1,16}\d{0,2}(?:_[A-Z]{0,16}\d{0,2}){0,6}")
# This much of a key gives it away, even where a server cuts or masks the rest.
_TELLING_CHARS = 12


@dataclass(frozen=True)
class Response:
    """`body` is None where it is not JSON. With no whole response, `fault` says why."""

    status: int = 0
    body: Any = None
    retry_after: float = 0
    fault: str | None = None

    @property
    def is_transient(self) -> bool:
        return self.fault is not None or self.status in (408, 429) or self.status >= 500

    @property
    def problem(self) -> str:
        """Why a response is of no use, without any of the server's words."""
        return self.fault or (f"HTTP {self.status}" if self.status >= 300 else "a malformed answer")

    @property
    def error_text(self) -> str:
        return " ".join(dict.fromkeys(_error_strings(self.body, depth=5)))


class RetryLimitError(EdgeEvalError):
    """Every attempt at a call failed. `response` is the last one."""

    response: Response


class Client:
    """Calls the API whose root is `address`. Errors call the server `name`.

    Without `usual_keys`, only a key variable that is named is read. `diagnose` is called after
    each failed attempt, and may raise an error that names the cause.
    """

    def __init__(
        self,
        url: str,
        key_variable: str | None = None,
        *,
        usual_keys: bool = False,
        timeout: float = 20,
        retries: int = 5,
        diagnose: Callable[[], None] = lambda: None,
    ) -> None:
        scheme, self.host, self.address = _split_url(url.strip())
        self.name = self.address
        self._timeout, self._retries, self._diagnose = timeout, retries, diagnose
        usual = [KEY_VARIABLE]
        if (scheme, self.host) == _OPENAI:
            usual.append("OPENAI_API_KEY")
        variable, self._key = _read_key(key_variable, usual if usual_keys else [])
        if len(self._key) >= _TELLING_CHARS and self._key in url:
            raise InputError("A server's URL holds the key, and would be stored. Take it out.")
        unset = f"Set {KEY_VARIABLE}." if usual_keys else "Add ,key=VARIABLE to it."
        self._key_advice = f"Check the key in {variable}." if variable else unset
        self._is_exposed = bool(self._key) and scheme == "http" and not _is_loopback(self.host)
        self._lock, self._paused_until = threading.Lock(), 0.0

    def without_version(self, name: str | None = None) -> Client:
        """The same server above /v1, where llama-server has its own API."""
        root = copy.copy(self)
        root.address = self.address.removesuffix("/v1")
        root.name = name or root.address
        return root

    def warnings(self) -> list[Notice]:
        return [Notice("key-unencrypted", address=self.address)] if self._is_exposed else []

    def headers(self) -> dict[str, str]:
        key = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        return {"Accept": "application/json", "User-Agent": "edgeeval", **key}

    def without_key(self, text: str) -> str:
        """Masks the key in text from the server, which may echo what it was sent."""
        key = self._key
        if not key:
            return text
        if len(key) < _TELLING_CHARS:
            return re.sub(rf"(?<![A-Za-z0-9]){re.escape(key)}(?![A-Za-z0-9])", "[key]", text)
        text = text.replace(key, "[key]")
        for start in range(len(key) - _TELLING_CHARS + 1):
            text = text.replace(key[start : start + _TELLING_CHARS], "[key]")
        return text

    def quoted(self, text: str) -> str:
        """A server's words on one short line and without the key, for use in a message."""
        line = " ".join(self.without_key(text).split())
        return line if len(line) <= 200 else f"{line[:199]}…"

    def describe(self, response: Response) -> str:
        said = self.quoted(response.error_text)
        return f"{response.problem} ({said})" if said else response.problem

    def no_reply(self, response: Response) -> EdgeEvalError:
        return EdgeEvalError(f"{self.name} gave no reply: {self.describe(response)}. {RESUMES}")

    def refused(self, response: Response, advice: str) -> InputError:
        return InputError(f"{self.name} answered HTTP {response.status}. {advice} {RESUMES}")

    def require_access(self, response: Response) -> None:
        if response.status in (401, 403):
            # Its words are left out, since they often show both ends of the key.
            raise self.refused(response, self._key_advice)
        if 300 <= response.status < 400:
            advice = "Redirects are not followed: give the URL that it leads to."
            raise self.refused(response, advice)

    def call(
        self,
        path: str,
        payload: object = None,
        *,
        is_final: Callable[[Response], bool] = lambda response: not response.is_transient,
        timeout: float | None = None,
        heartbeat: str | None = None,
        stop: threading.Event | None = None,
    ) -> Response:
        """`fetch` with backoff until a response is final. Retry-After pauses every thread."""
        import tenacity

        # On Windows, Ctrl-C breaks `time.sleep` but not the wait for an event.
        sleep: Callable[[float], Any] = stop.wait if stop else time.sleep

        def attempt() -> Response:
            while (left := self._paused_until - time.monotonic()) > 0:
                if sleep(left):
                    break
            response = self.fetch(path, payload, timeout, heartbeat, stop)
            self.require_access(response)
            if response.is_transient:
                self._pause(response.retry_after)
            return response

        def give_up(state: Any) -> None:
            response = state.outcome.result()
            error = RetryLimitError(
                f"{self.name} failed {state.attempt_number} times in a row, last with: "
                f"{self.describe(response)}. Check the server and the connection. {RESUMES}"
            )
            error.response = response
            raise error

        backoff = tenacity.wait_exponential(BACKOFF_S, max=_LONGEST_BACKOFF_S)
        return tenacity.Retrying(
            retry=tenacity.retry_if_not_result(is_final),
            stop=tenacity.stop_after_attempt(self._retries + 1),
            wait=backoff + tenacity.wait_random(0, BACKOFF_S / 2),
            sleep=sleep,
            after=lambda state: self._diagnose(),
            retry_error_callback=give_up,
        )(attempt)

    def fetch(
        self,
        path: str,
        payload: object = None,
        timeout: float | None = None,
        heartbeat: str | None = None,
        stop: threading.Event | None = None,
    ) -> Response:
        """One POST of the payload, or one GET without it.

        The wait ends at the timeout, when `stop` is set, or when the path `heartbeat` no longer
        answers. A socket's timeout starts again with every byte, so the request has its own thread.
        """
        timeout, responses = timeout or self._timeout, []
        started = checked = time.monotonic()

        def send() -> None:
            try:
                responses.append(self._send(path, payload, timeout))
            except Exception as error:
                # The error goes no further: its text may quote a header or a proxy's password.
                if time.monotonic() - started < timeout:
                    responses.append(Response(fault=_connection_fault(error)))

        thread = threading.Thread(target=send, daemon=True)
        while not (responses or (stop and stop.is_set())) and time.monotonic() - started < timeout:
            if not thread.ident:
                thread.start()
            thread.join(_POLL_S)
            if heartbeat and not responses and time.monotonic() - checked > HEARTBEAT_S:
                if self.fetch(heartbeat).fault and not responses:
                    return Response(fault="the server stopped answering")
                checked = time.monotonic()
        return responses[0] if responses else Response(fault=f"no answer in {timeout:g} s")

    def _send(self, path: str, payload: object, timeout: float) -> Response:
        import requests

        url, deadline, data = self.address + path, time.monotonic() + timeout, bytearray()
        method = "GET" if payload is None else "POST"
        request = requests.Request(method, url, self.headers(), json=payload).prepare()
        with requests.Session() as session:
            settings: Any = session.merge_environment_settings(url, {}, True, None, None)
            if _is_loopback(self.host):
                settings["proxies"] = {}
            # Unlike the session, its adapter follows no redirect and reads no .netrc.
            with session.get_adapter(url).send(request, timeout=timeout, **settings) as response:
                while chunk := response.raw.read1(2**16, decode_content=True):
                    data += chunk
                    if time.monotonic() >= deadline:
                        raise TimeoutError
                    if len(data) > MAX_BODY_BYTES:
                        return Response(fault=f"a response of over {MAX_BODY_BYTES // 2**20} MiB")
        body = None
        with suppress(ValueError, RecursionError):
            body = json.loads(data.decode("utf-8-sig", "replace"))
        retry_after = _seconds(response.headers.get("Retry-After", ""))
        return Response(response.status_code, body, retry_after)

    def _pause(self, seconds: float) -> None:
        if seconds > LONGEST_WAIT_S:
            raise EdgeEvalError(
                f"{self.name} asks for a pause of {seconds:,.0f} s, and edgeeval waits "
                f"{LONGEST_WAIT_S} s at most. Try again later. {RESUMES}"
            )
        with self._lock:
            self._paused_until = max(self._paused_until, time.monotonic() + seconds)


def at(value: Any, *path: str | int) -> Any:
    """What stands at a path in a JSON value, or None."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return None
    return value


def _error_strings(value: Any, depth: int) -> list[str]:
    if isinstance(value, dict):
        names = ("error", "detail", "message", "msg", "loc", "param", "code", "type")
        value = [value.get(name) for name in names]
    if isinstance(value, list) and depth:
        return [word for inner in value for word in _error_strings(inner, depth - 1)]
    return [value] if isinstance(value, str) else []


def _split_url(url: str) -> tuple[str, str, str]:
    """The scheme, the host and the API's root. No error repeats the URL: it may hold a secret."""
    if re.search("[@?#]", url):
        raise InputError(
            "A server's URL must have no user, password, query or fragment, since a run stores "
            f"its command line. Put the key in an environment variable, such as {KEY_VARIABLE}, "
            "and name that with ,key=VARIABLE."
        )
    with suppress(ValueError):
        parts = urlsplit(url)
        is_plain = url.isprintable() and not re.search(r"[\s\\]", url)
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            path = parts.path.rstrip("/") or "/v1"
            root = f"{parts.scheme}://{parts.netloc.lower()}{path}"
            return parts.scheme, parts.hostname, root.removesuffix("/chat/completions")
    raise InputError("A server's URL is not valid. Write it as in http://localhost:8000/v1.")


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ipaddress.ip_address(host)
        return address.is_loopback or address.is_unspecified
    return host == "localhost"


def _read_key(named: str | None, usual: list[str]) -> tuple[str | None, str]:
    """The key's variable, as it may be shown, and the key."""
    for name in usual if named is None else [named]:
        shown = name if _VARIABLE.fullmatch(name) else "the variable named for the key"
        if key := os.environ.get(name, "").strip():
            if not (key.isascii() and key.isprintable()):
                raise InputError(
                    f"The key in {shown} holds a line break or another character that cannot be "
                    "sent. Set it again."
                )
            return shown, key
        if named is not None:
            raise InputError(
                f"No key is set in {shown}. Give the name of an environment variable that holds "
                "the key, and never the key itself."
            )
    return None, ""


def _connection_fault(error: BaseException) -> str:
    """The system's own words for a failure, such as "Connection refused"."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    reason = error.strerror if isinstance(error, OSError) else None
    return f"the connection failed ({reason or type(error).__name__})"


def _seconds(retry_after: str) -> float:
    """Reads a Retry-After header. Unlike urllib3, it takes the fractions that some servers send."""
    with suppress(ValueError):
        return max(0.0, float(retry_after))
    with suppress(ValueError, OverflowError):
        date = email.utils.parsedate_to_datetime(retry_after)
        date = date.replace(tzinfo=date.tzinfo or datetime.timezone.utc)
        return max(0.0, date.timestamp() - time.time())
    return 0
