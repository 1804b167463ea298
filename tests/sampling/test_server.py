"""Rollout against a local server that misbehaves as real ones do. test_vllm.py has a real one."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from unittest.mock import Mock

import numpy as np
import polars as pl
import pytest
import torch
from transformers import AutoModelForCausalLM

from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Server
from fgrpo.errors import InputError, JobError
from fgrpo.model.codec import Codec, load_codec
from fgrpo.sampling import server_client
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.sampling.server_sampler import ServerSampler
from fgrpo.sampling.stopping import StopStrings
from fgrpo.seeds import sample_seeds
from job_runs import details, do, last_checkpoint
from model_folders import byte_tokenizer, checkpoint
from scripted_replies import Script, assert_stock_logprobs, converse
from tiny_models import Notes

TOKENIZER = byte_tokenizer()
ROLLOUT, KEY = "rollout@base-tiny-maze_test", "sk-not-for-files"
STANDARD = "model prompt n seed temperature top_p max_tokens logprobs"


class Handler(BaseHTTPRequestHandler):
    def reply(self, status, body):
        self.send_response(status)
        if pause := getattr(self.server, "retry_after", None):
            self.send_header("Retry-After", pause)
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
        if server.peak >= server.gathers:
            server.gathered.set()
        if number > 1:  # the first request, which checks the weights, comes alone
            server.gathered.wait(30)
        time.sleep(0.01)  # room for one too many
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
        # The first replies wait until this many requests are open, however slowly those come.
        server.gathers, server.gathered = 1, threading.Event()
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
    server.gathers = 3
    do(folder := lab(), ROLLOUT, server.settings)
    assert samples(folder)["text"].n_unique() == len(samples(folder)) == 12 * 64
    assert server.peak == 3
    assert details(folder, ROLLOUT)["served"] == "maze"
    assert not [f for f in folder.rglob("*") if f.is_file() and KEY.encode() in f.read_bytes()]


def test_a_server_that_stays_down_ends_the_job_and_it_resumes(lab, server):
    folder, settings = lab(), server.settings | {"runtime.sample_batch": 64}
    server.answer = lambda number, body: (200, choices(body)) if number <= 21 else (500, {})
    with pytest.raises(JobError, match="failed 9 times, last with: 500"):
        do(folder, ROLLOUT, settings)
    server.answer = lambda number, body: (200, choices(body, token_ids=[5, 7, 0]))
    assert do(folder, ROLLOUT)[1] == "Resuming with 320 of 768 samples."
    assert (samples(folder)["text"] == "DR").sum() == 768 - 320


def test_a_server_of_the_standard_api_alone_is_served(lab, server):
    def answer(_, body):
        unknown = set(body) - {*STANDARD.split(), "presence_penalty", "frequency_penalty"}
        return (400, {"unknown": sorted(unknown)}) if unknown else (200, choices(body, text="D R"))

    server.answer = answer
    do(folder := lab(), ROLLOUT, server.settings | {"rollout.n": 2})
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


def serving(weights, dtype, ids=True):
    """Answers as a server that holds these weights would."""
    model = AutoModelForCausalLM.from_pretrained(weights, dtype=dtype)
    codec, lock = load_codec(weights, False), threading.Lock()

    def answer(_, body):
        with lock:
            torch.manual_seed(body["seed"])
            out = model.generate(
                torch.tensor([body["prompt"]]),
                **{"do_sample": True, "top_k": 0, "max_new_tokens": body["max_tokens"]},
                **{"return_dict_in_generate": True, "output_scores": True},
            )
        logprobs = model.compute_transition_scores(out.sequences, out.scores, normalize_logits=True)
        tokens = out.sequences[0, len(body["prompt"]) :].tolist()
        choice = {"text": codec.decode([np.array(tokens)])[0], "token_ids": tokens if ids else None}
        choice["finish_reason"] = "stop" if tokens[-1] in codec.stop_ids else "length"
        return 200, {"choices": [choice | {"logprobs": {"token_logprobs": logprobs[0].tolist()}}]}

    return answer


@pytest.mark.parametrize(("dtype", "ids"), [(torch.float32, False), (torch.bfloat16, True)])
def test_a_server_that_holds_the_policy_adds_to_its_samples(lab, server, dtype, ids):
    do(folder := lab(), ROLLOUT, {"rollout.n": 1})
    own = samples(folder)
    server.answer = serving(folder / "artifacts/weights/base-tiny", dtype, ids)
    assert "Warning" not in str(do(folder, ROLLOUT, server.settings | {"rollout.n": 2}))
    assert "unchecked_server" not in details(folder, ROLLOUT)
    assert samples(folder).filter(sample=0).equals(own)


def test_the_samples_of_another_model_never_mix_with_the_policys(lab, server):
    do(folder := lab(), "train@fgrpo-0", {"train.lr": 1e-3})
    do(folder, ROLLOUT, {"rollout.n": 1})
    own = samples(folder)
    server.answer = serving(last_checkpoint(folder), torch.float32)
    notes = do(folder, ROLLOUT, server.settings | {"rollout.n": 2})
    assert "holds other or quantised weights" in notes[0]
    assert details(folder, ROLLOUT)["unchecked_server"].startswith("http://127.0.0.1:")
    assert details(folder, ROLLOUT)["sampler"] == "server"
    assert len(server.bodies) == 16 + 2 * len(own)
    do(folder, ROLLOUT, {"runtime.servers": {}, "rollout.n": 3})
    do(alone := lab(), ROLLOUT, {"rollout.n": 3})
    assert samples(folder).drop("logprob").equals(samples(alone).drop("logprob"))


def draw(server, n, stop=None, limit=50, **settings):
    """Straight from the sampler, with a tokenizer that has a token for every byte."""
    codec, report = Codec(TOKENIZER, [TOKENIZER.eos_token_id]), Notes()
    address = server.settings["runtime.servers.base-tiny"] | {"concurrency": 1} | settings
    sampler = ServerSampler(Server(**address), codec, None, report)
    request = SampleRequest(
        np.array([1, 2]), sample_seeds(range(n), 0), stop and StopStrings(codec, stop)
    )
    return sampler.sample([request], Sampling(max_new_tokens=limit)), " ".join(report.notes)


def replying(text, reason="stop", ids=True, **more):
    choice = {"text": text, "finish_reason": reason}
    choice |= {"token_ids": TOKENIZER.encode(text)} if ids else {}
    return lambda _, body: (200, {"choices": [choice] * body["n"]} | more)


def test_copies_of_one_sample_are_noticed_and_drawn_singly(server):
    server.answer = lambda _, body: (200, {"choices": choices(body, 1)["choices"] * body["n"]})
    found, notes = draw(server, 40)
    assert len(set(found.texts)) == 40
    assert "copies" in notes
    assert [body["n"] for body in server.bodies] == [16] + [1] * 40


def test_samples_that_are_rightly_equal_are_not_taken_for_copies(server):
    server.answer = replying("7")
    found, notes = draw(server, 3)
    assert (found.texts, "Warning" in notes) == (["7"] * 3, False)


def test_samples_a_request_is_a_setting_and_falls_to_one_if_refused(server):
    server.answer = lambda _, body: (400, {}) if body["n"] > 4 else (200, choices(body))
    assert "Warning" not in draw(server, 10, samples=4)[1]
    assert [body["n"] for body in server.bodies] == [4, 4, 2]
    found, notes = draw(server, 10)
    assert len(set(found.texts)) == 10
    assert "refuses 10 samples a request" in notes
    assert "top_k" in server.bodies[-1]


def test_a_server_that_takes_no_token_ids_is_told_from_those_that_do(server):
    server.answer = lambda *_: (400, {"error": "prompt must be a string"})
    with pytest.raises(InputError, match=r"must be a string.*\n.*llama.cpp do; Ollama"):
        draw(server, 2)


@pytest.mark.parametrize("more", [{}, {"ids": False, "usage": {"completion_tokens": 5}}])
def test_a_response_cut_short_of_the_limit_is_refused(server, more):
    server.answer = replying("12345", "length", **more)
    assert not draw(server, 1, limit=5)[0].stopped.any()
    with pytest.raises(InputError, match="after 5 tokens, though max_new_tokens is 6"):
        draw(server, 1, limit=6)
    assert draw(server, 1, ["34"], limit=6)[0].texts == ["1234"]


def test_usage_that_counts_only_the_first_sample_says_nothing_of_the_others(server):
    found = [{"text": "1", "finish_reason": "stop"}, {"text": "12345", "finish_reason": "length"}]
    server.answer = lambda *_: (200, {"choices": found, "usage": {"completion_tokens": 2}})
    assert draw(server, 2, limit=5)[0].stopped.tolist() == [True, False]


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize(
    ("text", "kept", "length"),
    [("a</b>c</b>", "a</b>", 5), ("a<|im_end|>c</b>", "a", 2), ("a Next question: b", None, 2)],
)
def test_a_response_is_cut_where_the_other_samplers_stop(server, ids, text, kept, length):
    server.answer = replying(text, "length", ids)
    found, _ = draw(server, 2, ["</b>", "Next"], samples=1)
    assert found.texts == [kept or "a Next question: "] * 2
    assert (found.lengths.tolist(), found.stopped.all()) == ([length] * 2, True)
    # Only a server that has sent token ids is asked to stop: text would come without the string.
    assert [body.get("stop") for body in server.bodies] == [None, ["</b>", "Next"] if ids else None]


def test_each_turn_is_a_request_with_its_own_seed_and_room(server, tmp_path):
    server.answer = serving(folder := checkpoint(tmp_path), torch.float32)
    address = Server(**server.settings["runtime.servers.base-tiny"])
    sampler = ServerSampler(address, load_codec(folder, False), 4, Notes())
    requests = [SampleRequest(np.array([1, 2], np.int32), sample_seeds(range(6), 0))]
    samples = converse(sampler, requests, Sampling(max_new_tokens=30), Script(delay=0.01))
    assert_stock_logprobs(AutoModelForCausalLM.from_pretrained(folder), requests, samples, 1.0)
    assert len({body["seed"] for body in server.bodies}) == len(server.bodies) > 6
    assert {len(body["prompt"]) + body["max_tokens"] for body in server.bodies} == {32}

    server.answer = replying("7", ids=False)
    with pytest.raises(InputError, match="sends no token ids, which tools and environments need"):
        converse(sampler, requests, Sampling(max_new_tokens=30), Script())


def test_the_pause_that_a_server_asks_for_is_kept_up_to_a_limit(server, monkeypatch):
    pauses = []
    monkeypatch.setattr("urllib3.util.retry.time", Mock(sleep=pauses.append))
    server.answer = lambda number, body: (429, {}) if number < 2 else (200, choices(body))
    server.retry_after = "999"
    assert len(draw(server, 1)[0].texts) == 1
    assert pauses == [60]
