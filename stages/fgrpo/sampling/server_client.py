"""JSON over HTTP to an OpenAI-compatible server, with retries."""

import math
import os
from contextlib import suppress
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from fgrpo.config.runtime import Server
from fgrpo.errors import API_KEY_VARIABLE, InputError, JobError, suggest, without_key
from fgrpo.progress import Reporter

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 60
_PASSING = (408, 409, 425, 429, *range(500, 600))


class Refused(InputError):
    """The server found fault with the request itself."""


class _Retry(Retry):
    def parse_retry_after(self, retry_after: str) -> float:
        """Takes fractions of a second too. What is no time at all leaves the usual pause."""
        with suppress(InvalidHeader, OverflowError):
            with suppress(ValueError):
                retry_after = str(math.ceil(float(retry_after)))
            return super().parse_retry_after(retry_after)
        return 0


class Client:
    def __init__(self, server: Server, report: Reporter) -> None:
        said = set[str]()

        class Noting(_Retry):
            def sleep(self, response: Any = None) -> None:
                cause = f"answers {response.status}" if response else "does not answer"
                if cause not in said:
                    said.add(cause)
                    report.note(f"{server.url} {cause}. Trying again, with pauses.")
                super().sleep(response)

        self._answered = 0
        self._server, key = server, os.environ.get(API_KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{API_KEY_VARIABLE} holds characters that no key has.")
        # Jitter, or the requests that failed together would come back together.
        retry = Noting(server.retries, allowed_methods=None, status_forcelist=_PASSING)
        retry.backoff_factor = retry.backoff_jitter = FIRST_PAUSE
        retry.backoff_max = retry.retry_after_max = LONGEST_PAUSE
        retry.raise_on_status, self.session = False, requests.Session()
        self.session.mount(server.url, HTTPAdapter(1, server.concurrency, retry))
        self.session.headers.update({"Authorization": f"Bearer {key}"} if key else {})

    @staticmethod
    def pause(failures: int) -> float:
        """The seconds to wait after so many failures in a row."""
        return min(LONGEST_PAUSE, FIRST_PAUSE * ((1 << min(failures, 30)) // 2))

    def find_model(self) -> tuple[str, str]:
        """The served model's name, and where the server says that it loaded it from."""
        wanted = self._server.model
        try:
            models = {m["id"]: m.get("root") or m["id"] for m in self.call("models")["data"]}
        except (Refused, LookupError, TypeError):
            if wanted:
                return wanted, wanted
            raise InputError(
                f"{self._server.url} lists no models. Check it, or name one."
            ) from None
        if not wanted and len(models) != 1:
            raise InputError(f"Name one of the server's models: {', '.join(models)}.")
        if wanted and wanted not in models:
            raise InputError(f"The server has no model '{wanted}'. {suggest(wanted, models)}")
        name = wanted or next(iter(models))
        return name, models[name]

    def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """The JSON that the server answers with, or None if the reply broke off."""
        url, method = f"{self._server.url}/{path}", "GET" if body is None else "POST"
        try:
            while True:  # under a rate limit, a request keeps trying while others get through
                before = self._answered
                reply = self.session.request(method, url, json=body, timeout=self._server.timeout)
                if reply.status_code != 429 or before == self._answered:
                    break
            if reply.ok:
                self._answered += 1
                return reply.json()
            status, cause = reply.status_code, f"{reply.status_code} {reply.text}"
        except (requests.JSONDecodeError, requests.exceptions.ChunkedEncodingError):
            return None
        except requests.RequestException as error:
            # urllib3 wraps the cause in a sentence about its connection pool.
            status, cause = 503, str(getattr(error.args and error.args[0], "reason", error))
        cause = without_key(cause)[:500]
        if status in (401, 403):
            raise InputError(f"{url} answered {cause}\nSet {API_KEY_VARIABLE}.")
        if status not in _PASSING:
            raise Refused(f"{url} answered {cause}")
        raise JobError(
            f"{url} failed {self._server.retries + 1} times, last with: {cause}\n"
            "The same command resumes the job."
        )
