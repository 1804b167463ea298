"""The scheduler against a plain device, whose next token is a hash of all that a row can read."""

import zlib
from collections import Counter
from concurrent.futures import Future

import numpy as np
import pytest

from fgrpo.sampling.gpu.pages import PAGE, pages_for
from fgrpo.sampling.gpu.rounds import IDLE, STEPS, Drawn
from fgrpo.sampling.gpu.scheduler import Scheduler
from fgrpo.sampling.sampler import Finished, SampleRequest
from fgrpo.sampling.stopping import StopStrings
from fgrpo.seeds import sample_seeds
from model_folders import first_end, letter_codec
from scripted_replies import Script, assert_follows


def next_token(context, seed, vocabulary):
    return zlib.crc32(np.array([*context, seed], dtype=np.int64).tobytes()) % vocabulary


def run_round(round_, cache, limit, vocabulary):
    for prefill in round_.prefills:
        cache.ravel()[prefill.slots[prefill.first :]] = prefill.tokens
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


def sample_all(requests, limit, vocabulary, rows, pages, reply=None, failing=()):
    scheduler = Scheduler(requests, limit, [0], rows, pages, reply)
    parts, rounds, cache = [], [], np.full((pages, PAGE), -1)
    while not scheduler.done:
        if round_ := scheduler.plan():
            rounds.append(round_)
            if len(rounds) in failing:  # as when memory runs out
                scheduler.use_empty_cache(rows, pages)
                cache.fill(-1)
                continue
            parts.append(scheduler.absorb(*run_round(round_, cache, limit, vocabulary)))
        if reply:
            reply.tick()
        parts.append(scheduler.take_replies(idle=False))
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


class SlowScript(Script):
    """Each reply takes as many rounds as `rounds` says for its sample."""

    def __init__(self, rounds, **options):
        super().__init__(**options)
        self._rounds, self._due, self._now = rounds, [], 0

    def __call__(self, number, turn):
        answer = super().__call__(number, turn).result()
        self._due.append((self._now + self._rounds(number), future := Future(), answer))
        return future

    def tick(self):
        for time, future, answer in self._due:
            if time == self._now:
                future.set_result(answer)
        self._now += 1
        assert self._now < 5000, "the scheduler is stuck"


@pytest.mark.parametrize("seed", range(30))
def test_many_turns_in_any_cache_with_replies_in_any_order(seed):
    rng = np.random.default_rng(seed)
    requests, limit = make_requests(rng, rng.integers(1, 5), 200, 5), rng.integers(1, 300)
    least = pages_for(max(len(r.prompt) for r in requests) - 1) + pages_for(limit)
    vocabulary, spare = rng.choice([3, 20]), rng.choice([0, 1, 4, 100])
    failing = (3, 7) if seed % 3 == 0 else ()
    script = SlowScript(lambda _: rng.integers(4), turns=6, sizes=(0, 1, 5, 70))
    (_, samples), rounds = sample_all(
        requests, limit, vocabulary, rng.integers(1, 9), least + spare, script, failing
    )
    assert_follows(samples, script, limit)
    starts = [(r.prompt, s) for r in requests for s in r.seeds.view(np.int64)]
    for i, (prompt, own) in enumerate(starts):
        _, stream, _, drawn = samples.episode(i, prompt)
        expected = [
            next_token(np.r_[prompt, stream[:n]], own, vocabulary) for n in drawn.nonzero()[0]
        ]
        assert stream[drawn].tolist() == expected
    assert samples.entropy.tolist() == samples.drawn_lengths.tolist()
    if spare == 100 and not failing:  # each token runs once
        prefilled = sum(len(p.tokens) for r in rounds for p in r.prefills)
        assert prefilled == sum(len(r.prompt) - 1 for r in requests) + (~samples.drawn).sum()


def test_a_sample_that_waits_for_its_reply_leaves_its_row_to_the_others():
    requests = [SampleRequest(np.arange(1, 9, dtype=np.int32), sample_seeds(range(6), 0))]
    script = SlowScript(lambda number: 0 if number else 200, turns=2)
    _, rounds = sample_all(requests, 64, 3, rows=1, pages=8, reply=script)
    first = requests[0].seeds.view(np.int64)[0]
    assert [r.seeds[0] == first for r in rounds] == [True, *[False] * (len(rounds) - 2), True]


def test_a_full_cache_recomputes_and_draws_no_token_twice():
    requests = [SampleRequest(np.arange(1, 9, dtype=np.int32), sample_seeds(range(6), 0))]
    (_, samples), rounds = sample_all(requests, 192, 10**9, rows=6, pages=8)
    assert any(p.first for r in rounds for p in r.prefills)
    assert STEPS * sum(r.rows for r in rounds) == samples.lengths.sum() == 6 * 192
