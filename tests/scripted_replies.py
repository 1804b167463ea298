"""A scripted `reply`, and the checks that every sampler's many-turn samples must pass."""

import random
import threading
import zlib
from collections import defaultdict
from concurrent.futures import Future

import numpy as np
import torch

from fgrpo.model.sequences import Episode
from fgrpo.sampling.sampler import Finished
from tiny_models import plain_logprobs, tokens


class Script:
    """Answers with random tokens that depend only on the turns so far. They may be stop tokens."""

    def __init__(self, turns=4, sizes=range(8), delay=0.0):
        self.turns, self.sizes, self.delay = turns, sizes, delay
        self.said = defaultdict(list)
        """For each sample, every turn that it was told, with its answer."""

    def __call__(self, number, turn):
        said, future = self.said[number], Future()
        rng = np.random.default_rng(zlib.crc32(turn.tobytes(), len(said)))
        answer = tokens(rng, rng.choice(self.sizes)) if len(said) + 1 < self.turns else None
        said.append((turn, answer))
        if self.delay:
            threading.Timer(random.uniform(0, self.delay), future.set_result, [answer]).start()
        else:
            future.set_result(answer)
        return future


def converse(sampler, requests, sampling, script):
    numbers, samples = Finished.in_order(list(sampler.converse(requests, sampling, script)))
    assert numbers.tolist() == list(range(sum(len(request.seeds) for request in requests)))
    assert_follows(samples, script, sampling.max_new_tokens)
    return samples


def assert_follows(samples, script, limit):
    """Each stream is the script's turns and answers, once each, as far as there was room."""
    for number, stream in enumerate(samples.tokens):
        known, drawn, ended = [], [], False
        for turn, answer in script.said[number]:
            assert not ended
            known, drawn = [*known, *turn], drawn + [True] * len(turn)
            if not (ended := answer is None or len(known) + len(answer) >= limit):
                known, drawn = [*known, *answer], drawn + [False] * len(answer)
        assert stream[: len(known)].tolist() == known
        assert len(stream) == (len(known) if ended else limit)
        assert samples.stopped[number] == (ended and answer is None)
        own = samples.drawn[samples.starts[number] :][: len(stream)]
        assert own.tolist() == drawn + [True] * (len(stream) - len(known))
    assert not samples.token_logprobs[~samples.drawn].any()


def assert_stock_logprobs(stock, requests, samples, temperature):
    """In every turn, against one forward pass over the whole stream."""
    prompts = [request.prompt for request in requests for _ in request.seeds]
    episodes = [Episode(*pair) for pair in zip(prompts, samples.tokens, strict=True)]
    with torch.no_grad():
        plain = torch.cat(plain_logprobs(stock, episodes, temperature)).numpy()
    assert not samples.drawn.all()
    np.testing.assert_allclose(samples.token_logprobs, plain * samples.drawn, atol=2e-4)
