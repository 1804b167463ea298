"""JSON over HTTP to an OpenAI-compatible server, with retries."""

import json
import os
import random
import threading
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from fgrpo.config.runtime import API_KEY_VARIABLE, Server
from fgrpo.errors import InputError, JobError

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 60.0
_PASSING = (408, 409, 425, 429)


class Refused(InputError):
    """The server found fault with the request itself."""


class Client:
    def __init__(self, server: Server) -> None:
        self._server, self._key = server, os.environ.get(API_KEY_VARIABLE, "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise InputError(f"{API_KEY_VARIABLE} holds characters that no key has.")
        self.closed = threading.Event()

    def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        url, pause = f"{self._server.url}/{path}", 0.0
        for attempt in range(self._server.retries + 1):
            if self.closed.wait(pause):
                raise JobError("The rollout has ended.")
            # Jitter, or the requests that failed together would come back together.
            pause = min(LONGEST_PAUSE, FIRST_PAUSE * 2**attempt) * random.uniform(0.5, 1)
            try:
                return self._once(url, body)
            except HTTPError as error:
                cause = self._without_key(f"{error.code} {error.read().decode(errors='replace')}")
                if error.code in (401, 403):
                    raise InputError(f"{url} answered {cause}\nSet {API_KEY_VARIABLE}.") from None
                if error.code < 500 and error.code not in _PASSING:
                    raise Refused(f"{url} answered {cause}") from None
                if (asked := error.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, min(LONGEST_PAUSE, int(asked)))
            except (OSError, HTTPException, ValueError) as error:
                cause = self._without_key(str(error))
        raise JobError(
            f"{url} failed {self._server.retries + 1} times, last with: {cause}\n"
            "The same command resumes the job."
        )

    def _once(self, url: str, body: dict[str, Any] | None) -> Any:
        data = None if body is None else json.dumps(body).encode()
        request = Request(url, data, {"Content-Type": "application/json"})
        if self._key:
            request.add_unredirected_header("Authorization", f"Bearer {self._key}")
        with urlopen(request, timeout=self._server.timeout) as reply:
            return json.load(reply)

    def _without_key(self, text: str) -> str:
        return (text.replace(self._key, "[key]") if self._key else text)[:500]
