"""The scheduler against a plain device, whose next token is a hash of all that a row can read."""

import zlib
from collections import Counter

import numpy as np
import pytest

from fgrpo.sampling.gpu.pages import PAGE, pages_for
from fgrpo.sampling.gpu.rounds import IDLE, STEPS, Drawn
from fgrpo.sampling.gpu.scheduler import Scheduler
from fgrpo.sampling.sampler import Finished, SampleRequest
from fgrpo.sampling.stopping import StopStrings
from fgrpo.seeds import sample_seeds
from model_folders import first_end, letter_codec


def next_token(context, seed, vocabulary):
    return zlib.crc32(np.array([*context, seed], dtype=np.int64).tobytes()) % vocabulary


def run_round(round_, cache, limit, vocabulary):
    for tokens, first, pages in round_.prefills:
        for i, token in enumerate(tokens[first:]):
            cache[pages[i // PAGE], i % PAGE] = token
    held, queue = list(range(round_.rows)), iter(range(round_.rows, len(round_.seeds)))
    tokens, lengths = round_.tokens.copy(), round_.lengths.copy()
    log = np.full((3, STEPS, round_.rows), IDLE)
    for step, row in np.ndindex(STEPS, round_.rows):
        if (s := held[row]) != IDLE:
            own, n = round_.row_pages[row], lengths[s]
            cache[own[n // PAGE], n % PAGE] = tokens[s]
            prompt = cache[round_.prompt_pages[s]].ravel()[: round_.prompt_lengths[s]]
            context = np.r_[prompt, cache[own].ravel()[: n + 1]]
            tokens[s], lengths[s] = next_token(context, round_.seeds[s], vocabulary), n + 1
            log[:, step, row] = s, n, tokens[s]
            if tokens[s] == 0 or n + 1 == limit:
                held[row] = next(queue, IDLE)
    return Drawn(*log, -log[2].astype(float), np.ones(log[2].shape)), np.array(held)


def sample_all(requests, limit, vocabulary, rows, pages):
    scheduler, cache = Scheduler(requests, limit, [0], rows, pages), np.full((pages, PAGE), -1)
    parts, rounds = [], []
    while round_ := scheduler.plan():
        rounds.append(round_)
        parts.append(scheduler.absorb(*run_round(round_, cache, limit, vocabulary)))
    assert scheduler.pool.free == pages
    return Finished.in_order([part for part in parts if part]), rounds


def make_requests(rng, count, longest, most):
    return [
        SampleRequest(
            rng.integers(1, 999, rng.integers(1, longest), dtype=np.int32),
            sample_seeds(range(rng.integers(1, most)), i),
        )
        for i in range(count)
    ]


@pytest.mark.parametrize("seed", range(25))
def test_any_cache_that_holds_one_response_gives_the_same_samples(seed):
    rng = np.random.default_rng(seed)
    requests, limit = make_requests(rng, rng.integers(1, 6), 200, 5), rng.integers(1, 200)
    least = pages_for(max(len(r.prompt) for r in requests) - 1) + pages_for(limit)
    vocabulary, pages = rng.choice([3, 30, 300]), least + rng.choice([0, 1, 4, 100])
    (numbers, samples), _ = sample_all(requests, limit, vocabulary, rng.integers(1, 9), pages)

    expected = []
    for prompt, seed in ((r.prompt, s) for r in requests for s in r.seeds.view(np.int64)):
        expected.append(response := [])
        while len(response) < limit and response[-1:] != [0]:
            response.append(next_token([*prompt, *response], seed, vocabulary))
    assert numbers.tolist() == list(range(len(expected)))
    assert [tokens.tolist() for tokens in samples.tokens] == expected
    assert samples.stopped.tolist() == [response[-1] == 0 for response in expected]
    assert samples.logprob.tolist() == [-sum(response) for response in expected]
    assert samples.entropy.tolist() == samples.lengths.tolist()


@pytest.mark.parametrize("seed", range(10))
def test_stop_strings_cut_a_round_short_and_free_the_row(seed):
    rng, codec = np.random.default_rng(seed), letter_codec()
    requests, rows, pages = make_requests(rng, 6, 100, 8), rng.integers(1, 9), rng.choice([4, 99])
    stops = [StopStrings(codec, ["abb", "cc"]), StopStrings(codec, ["a"]), None] * 2
    stopping = [r._replace(stop=stop) for r, stop in zip(requests, stops, strict=True)]
    (_, whole), all_rounds = sample_all(requests, 40, 12, rows, pages)
    (_, cut), rounds = sample_all(stopping, 40, 12, rows, pages)
    for i, stop in enumerate(r.stop for r in stopping for _ in r.seeds):
        end = stop and first_end(codec.tokenizer, whole.tokens[i], stop.strings)
        assert cut.tokens[i].tolist() == whole.tokens[i][:end].tolist()
        assert cut.stopped[i] == (bool(end) or whole.stopped[i])
    assert cut.entropy.tolist() == cut.lengths.tolist()
    assert cut.logprob.tolist() == [-tokens.sum() for tokens in cut.tokens]
    assert sum(r.rows for r in rounds) <= sum(r.rows for r in all_rounds)


def test_a_prompt_is_prefilled_once_and_rows_stay_full_until_the_end():
    requests = make_requests(np.random.default_rng(0), 12, 100, 30)
    (_, samples), rounds = sample_all(requests, 64, 12, rows=16, pages=200)
    prefilled = Counter(p.tokens.tobytes() for r in rounds for p in r.prefills)
    assert prefilled == Counter(r.prompt[:-1].tobytes() for r in requests if len(r.prompt) > 1)
    assert len(rounds) * STEPS <= samples.lengths.sum() / 16 + 64 + STEPS


def test_a_full_cache_recomputes_and_draws_no_token_twice():
    requests = [SampleRequest(np.arange(1, 9, dtype=np.int32), sample_seeds(range(6), 0))]
    (_, samples), rounds = sample_all(requests, 192, 10**9, rows=6, pages=8)
    assert any(p.first for r in rounds for p in r.prefills)
    assert STEPS * sum(r.rows for r in rounds) == samples.lengths.sum() == 6 * 192
