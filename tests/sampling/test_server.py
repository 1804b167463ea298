"""Rollout against a local server that misbehaves as real ones do. test_vllm.py has a real one."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import polars as pl
import pytest

from fgrpo.errors import InputError, JobError
from fgrpo.sampling import server_client
from jobs import details, do

ROLLOUT, KEY = "rollout@base-tiny-maze_test", "sk-not-for-files"
STANDARD = "model prompt n seed temperature top_p max_tokens logprobs"


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body):
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def do_GET(self):
        if (given := self.headers["Authorization"]) != f"Bearer {KEY}":
            return self.reply(401, {"error": f"{given} is wrong"})
        return self.reply(200, {"data": [{"id": "maze"}]})

    def do_POST(self):
        server, body = self.server, json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with server.lock:
            server.bodies.append(body)
            number, server.busy = len(server.bodies), server.busy + 1
            server.peak = max(server.peak, server.busy)
        time.sleep(0.01)
        with server.lock:
            server.busy -= 1
        self.reply(*server.answer(number, body))

    def log_message(self, *_):
        pass


def choices(body, most=99, **fields):
    """Each text spells the seed that vLLM would have used for it."""
    seeds = range(body["seed"], body["seed"] + min(most, body["n"]))
    return {"choices": [{"text": str(seed), "finish_reason": "stop"} | fields for seed in seeds]}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("FGRPO_API_KEY", KEY)
    monkeypatch.setattr(server_client, "FIRST_PAUSE", 0.001)
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.lock, server.bodies, server.busy, server.peak = threading.Lock(), [], 0, 0
        url = f"http://127.0.0.1:{server.server_port}"
        server.settings = {"runtime.servers.base-tiny": {"url": url, "concurrency": 3}}
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def samples(folder):
    return pl.read_parquet(folder / "artifacts/rollouts/base-tiny-maze_test")


def test_failures_are_retried_and_short_replies_topped_up(lab, server):
    faults = {3: (503, {}), 6: (429, {}), 9: (200, b'{"choi'), 12: (200, {"choices": []})}
    faults[15] = (200, {"choices": [{"text": "", "finish_reason": "abort"}]})
    server.answer = lambda number, body: faults.get(number) or (200, choices(body, most=7))
    do(folder := lab(), ROLLOUT, server.settings)
    assert samples(folder)["text"].n_unique() == len(samples(folder)) == 12 * 64
    assert server.peak == 3
    assert details(folder, ROLLOUT)["served"] == "maze"
    assert not [f for f in folder.rglob("*") if f.is_file() and KEY.encode() in f.read_bytes()]


def test_a_server_that_stays_down_ends_the_job_and_it_resumes(lab, server):
    folder, settings = lab(), server.settings | {"runtime.sample_batch": 64}
    server.answer = lambda number, body: (200, choices(body)) if number <= 20 else (500, {})
    with pytest.raises(JobError, match="failed 9 times, last with: 500"):
        do(folder, ROLLOUT, settings)
    server.answer = lambda number, body: (200, choices(body, token_ids=[5, 7, 0]))
    assert do(folder, ROLLOUT)[0] == "Resuming with 320 of 768 samples."
    assert (samples(folder)["text"] == "DR").sum() == 768 - 320


def test_a_server_of_the_standard_api_alone_is_served(lab, server):
    def answer(_, body):
        unknown = set(body) - {*STANDARD.split(), "presence_penalty", "frequency_penalty"}
        return (400, {"unknown": sorted(unknown)}) if unknown else (200, choices(body, text="D R"))

    server.answer = answer
    do(folder := lab(), ROLLOUT, server.settings)
    assert samples(folder).select("text", "token_ids").unique().rows() == [("D R", [5, 7, 0])]
    with pytest.raises(InputError, match=r"answered 400.*top_k"):
        do(folder, ROLLOUT, {"rollout.top_k": 5})


def test_a_wrong_key_model_or_address_is_named(lab, server, monkeypatch):
    folder, where = lab(), "runtime.servers.base-tiny"
    with pytest.raises(InputError, match="Did you mean 'maze'"):
        do(folder, ROLLOUT, server.settings | {f"{where}.model": "mace"})
    monkeypatch.setenv("FGRPO_API_KEY", "sk-wrong")
    with pytest.raises(InputError, match=r"Bearer \[key\] is wrong.*\nSet FGRPO_API_KEY"):
        do(folder, ROLLOUT)
    for url in ("file:///v1", "127.0.0.1:1", "http://me:secret@127.0.0.1"):
        with pytest.raises(InputError, match=f"{where}.url: must") as failure:
            do(folder, ROLLOUT, {f"{where}.url": url})
        assert "secret" not in str(failure.value)
