"""Evaluation through a chat server that misbehaves as real ones do. test_vllm.py has a real one."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from unittest.mock import Mock

import polars as pl
import pytest

import fgrpo
from fgrpo.errors import InputError, JobError
from fgrpo.jobs.workspace import Workspace
from fgrpo.sampling import server_client
from graders import write_rows
from job_runs import bring_up_to_date, details, do, is_done

KEY = "sk-not-for-files"
STANDARD = {"model", "messages", "n", "seed", "temperature", "top_p", "max_completion_tokens"}
STANDARD |= {"presence_penalty", "frequency_penalty"}


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body, headers=()):
        self.send_response(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

    def do_GET(self):
        self.reply(200, {"data": [{"id": "sevens"}]})

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        assert self.path == "/v1/chat/completions"
        if (given := self.headers["Authorization"]) != f"Bearer {KEY}":
            return self.reply(401, {"error": f"{given} is wrong"})
        with self.server.lock:
            self.server.bodies.append(body)
            answer = self.server.answer(len(self.server.bodies), body)
        return answer and self.reply(*answer)  # None drops the connection

    def log_message(self, *_):
        pass


def replying(body, most=99, reason="stop", tokens=3, **message):
    """Each text spells the seed that vLLM would have used for it."""
    seeds = range(body["seed"], body["seed"] + min(most, body.get("n", 1)))
    messages = [{"role": "assistant", "content": f"{seed} says 7"} | message for seed in seeds]
    choices = [{"message": one, "finish_reason": reason} for one in messages]
    return 200, {"choices": choices, "usage": {"completion_tokens": tokens * len(choices)}}


@pytest.fixture
def server(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FGRPO_API_KEY", KEY)
    monkeypatch.setattr(server_client, "FIRST_PAUSE", 0.001)
    write_rows(Path("sevens.jsonl"), [{"problem": f"{i} + {7 - i}?"} for i in range(3)])
    Path("r.py").write_text(
        "def f(reply):\n    return {'score': '7' in reply[-1:], 'reply': reply}"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.lock, server.bodies = threading.Lock(), []
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def evaluate(server, concurrency=4, **options):
    """The counts, and each response with its verdict."""
    settings = {"server.concurrency": concurrency, "runtime.grading_workers": 1}
    fixed = {"server": server.url, "served_model": "sevens", "n": 20, "reward": "r.py:f"}
    counts = fgrpo.evaluate_model(
        None, "sevens.jsonl", verdicts="v.jsonl", settings=settings, **fixed | options
    )
    return counts, pl.read_ndjson("v.jsonl")


def files_with(text):
    return [f for f in Path().rglob("*") if f.is_file() and text.encode() in f.read_bytes()]


def test_faults_are_retried_and_a_capped_n_is_topped_up(server, monkeypatch):
    monkeypatch.setattr("urllib3.util.retry.time", Mock(sleep=(pauses := []).append))
    faults = {3: (429, {}, [("Retry-After", "6.5")]), 5: (503, {}, [("Retry-After", "soon")])}
    faults |= {7: (200, b'{"choi'), 8: (200, {"error": "busy"}), 9: None}
    server.answer = lambda i, body: faults.get(i, replying(body, 3, "abort" if i == 10 else "stop"))
    counts, said = evaluate(server, served_model=None, system_prompt="Add.", temperature=0.7)
    assert counts["n", "correct", "sampler"].rows() == [(20, 20, "chat")] * 3
    assert said["response"].n_unique() == 60
    assert 7 in pauses
    assert [message["role"] for message in server.bodies[-1]["messages"]] == ["system", "user"]
    sent = {"model": "sevens", "temperature": 0.7, "top_k": -1, "max_tokens": 8192}
    assert server.bodies[-1].items() >= sent.items()
    assert not files_with(KEY)


@pytest.mark.parametrize("fault", ["ignores n", "copies", "strict"])
def test_every_sample_is_its_own_whatever_the_server_does_with_n(server, fault):
    def answer(_, body):
        if fault == "strict" and (set(body) - STANDARD or body.get("n", 1) > 1):
            return 400, {"error": "unsupported"}
        reply = replying(body, most=1)[1]
        return 200, reply | {"choices": reply["choices"] * body.get("n", 1) ** (fault == "copies")}

    server.answer = answer
    assert evaluate(server, n=4)[1]["response"].n_unique() == 12
    if fault == "strict":  # a setting that the user chose is never dropped
        with pytest.raises(InputError, match=r"Problem .*answered 400.*unsupported"):
            evaluate(server, top_k=5)


def test_thinking_is_stored_and_not_graded_and_stop_strings_cut_the_reply(server):
    replies = {
        "0": {"reasoning_content": "8; no", "content": "7"},
        "1": {"reasoning": "it is 7", "content": None, "reason": "length", "tokens": 50},
        "2": {"content": [{"type": "text", "text": "7; 8"}], "reason": "length"},
    }
    server.answer = lambda _, body: replying(body, **replies[body["messages"][-1]["content"][0]])
    _, said = evaluate(server, n=1, max_new_tokens=50, stop=[";"])
    assert said["response", "finish_reason", "correct", "details"].rows() == [
        ("<think>8; no</think>7", "stop", True, {"reply": "7"}),
        ("<think>it is 7", "length", False, None),
        ("7;", "stop", False, {"reply": "7;"}),
    ]
    with pytest.raises(InputError, match="after 50 tokens, though max_new_tokens is 100"):
        evaluate(server, n=1, max_new_tokens=100, stop=[";"])
    with pytest.raises(InputError, match="is raw text"):
        evaluate(server, chat=False)


def test_a_server_that_dies_and_a_wrong_key_are_named_and_lose_nothing(server, monkeypatch):
    server.answer = lambda i, body: replying(body, most=1) if i <= 26 else None
    with pytest.raises(JobError, match=r"failed 9 times.*\nThe same command resumes"):
        evaluate(server)

    def with_wrong_key():
        with monkeypatch.context() as wrong, pytest.raises(InputError) as failure:
            wrong.setenv("FGRPO_API_KEY", "sk-wrong")
            evaluate(server)
        assert 'Bearer [key] is wrong"}\nSet FGRPO_API_KEY' in str(failure.value)

    with_wrong_key()
    server.answer = lambda _, body: replying(body, content="again")
    counts, said = evaluate(server)
    assert (counts["n"].sum(), counts["correct"].sum()) == (60, 25), "all but the probe are kept"
    with_wrong_key()
    (shard,) = Path().glob(".fgrpo-eval/*/artifacts/rollouts/*/*.parquet")
    assert pl.read_parquet(shard)["text"].equals(said["response"])
    assert not files_with("sk-wrong")


def test_a_workspace_evaluates_a_model_that_has_no_files(server, tmp_path):
    served = {"url": server.url, "model": "sevens", "chat": True, "options": {"effort": "low"}}
    params = {
        "data": {"sums": {"file": "sevens.jsonl", "reward": "r.py:f"}},
        "models": {"api": {"source": "sevens"}},
        "benchmarks": ["sums"],
        "rollout": {"n": 2},
        "runtime": {"servers": {"base-api": served}, "grading_workers": 1},
    }
    Path("params.yaml").write_text(json.dumps(params))
    server.answer, job = lambda _, body: replying(body), "rollout@base-api-sums"
    bring_up_to_date(tmp_path)
    assert fgrpo.load_counts()["correct"].to_list() == [2] * 3
    assert server.bodies[-1]["effort"] == "low"
    assert details(tmp_path, job)["tokens"] == 3 * 2 * 3

    first = fgrpo.load_samples()["text"]
    server.answer = lambda _, body: replying(body, content="later")
    do(tmp_path, job, {"rollout.n": 3})
    texts = pl.read_parquet("artifacts/rollouts/base-api-sums")["text"]
    assert texts.filter(texts != "later").equals(first)
    assert is_done(tmp_path, job)
    for change in ({"model": "eights"}, {"options": {}}):
        plan = Workspace(tmp_path).plan({"runtime.servers.base-api": served | change})
        assert plan.store.why_stale(plan.job(*job.split("@")))
    with pytest.raises(InputError, match=r"base-api\.model: name the served model"):
        Workspace(tmp_path).plan({"runtime.servers.base-api.model": None})
