"""JSON over HTTP to an OpenAI-compatible server, with retries."""

import os
from typing import Any

import requests
from requests.adapters import HTTPAdapter
from urllib3 import Retry

from fgrpo.config.runtime import Server
from fgrpo.errors import API_KEY_VARIABLE, InputError, JobError, without_key

FIRST_PAUSE, LONGEST_PAUSE = 1.0, 60
_PASSING = (408, 409, 425, 429, *range(500, 600))


class Refused(InputError):
    """The server found fault with the request itself."""


class Client:
    def __init__(self, server: Server) -> None:
        self._server, key = server, os.environ.get(API_KEY_VARIABLE, "").strip()
        if not (key.isascii() and key.isprintable()):
            raise InputError(f"{API_KEY_VARIABLE} holds characters that no key has.")
        # Jitter, or the requests that failed together would come back together.
        retry = Retry(server.retries, allowed_methods=None, status_forcelist=_PASSING)
        retry.backoff_factor = retry.backoff_jitter = FIRST_PAUSE
        retry.backoff_max = retry.retry_after_max = LONGEST_PAUSE
        retry.raise_on_status, self.session = False, requests.Session()
        self.session.mount(server.url, HTTPAdapter(1, server.concurrency, retry))
        self.session.headers.update({"Authorization": f"Bearer {key}"} if key else {})

    def call(self, path: str, body: dict[str, Any] | None = None) -> Any:
        """The JSON that the server answers with, or None if the reply broke off."""
        url, method = f"{self._server.url}/{path}", "GET" if body is None else "POST"
        try:
            reply = self.session.request(method, url, json=body, timeout=self._server.timeout)
            if reply.ok:
                return reply.json()
            status, cause = reply.status_code, f"{reply.status_code} {reply.text}"
        except (requests.JSONDecodeError, requests.exceptions.ChunkedEncodingError):
            return None
        except requests.RequestException as error:
            status, cause = 503, str(error)
        cause = without_key(cause)[:500]
        if status in (401, 403):
            raise InputError(f"{url} answered {cause}\nSet {API_KEY_VARIABLE}.")
        if status not in _PASSING:
            raise Refused(f"{url} answered {cause}")
        raise JobError(
            f"{url} failed {self._server.retries + 1} times, last with: {cause}\n"
            "The same command resumes the job."
        )
