"""Stop strings, held to decoding every prefix of a response that was drawn without them."""

import numpy as np
import pytest
from tokenizers import Tokenizer, decoders, models
from transformers import PreTrainedTokenizerFast

from fgrpo.config.rollout import Sampling
from fgrpo.model.codec import Codec
from fgrpo.model.language_model import LanguageModel
from fgrpo.sampling.sampler import SampleRequest
from fgrpo.sampling.stopping import StopStrings
from fgrpo.sampling.torch_sampler import TorchSampler
from fgrpo.seeds import sample_seeds
from model_folders import assert_cut_at_strings, byte_tokenizer, first_end, letter_codec
from tiny_models import tiny, tokens


def sentencepiece_like():
    pieces = ["</s>", "▁", "a", "▁a", "ab", "b▁", "▁b", "<0xC3>", "<0xA9>"]
    raw = Tokenizer(models.WordLevel({piece: i for i, piece in enumerate(pieces)}, "a"))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    raw.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1)])
    return PreTrainedTokenizerFast(tokenizer_object=raw), [[i] for i in range(1, 7)] + [[7, 8]]


def byte_level():
    tokenizer = byte_tokenizer()
    texts = ["a", "b", " ", "é", "<think>", " Next question: ", "<|im_start|>"]
    return tokenizer, [tokenizer.encode(text) for text in texts]


@pytest.mark.parametrize("make", [sentencepiece_like, byte_level])
def test_a_response_ends_with_the_token_that_completes_a_string(make):
    (tokenizer, units), rng = make(), np.random.default_rng(0)
    codec, units = Codec(tokenizer, [0]), [*units, [9999]]
    ended = []
    for strings in (["ab"], [" a"], ["a b", "bb"], ["é"], ["é "], ["Next", "k> "], ["t|>a", "aaa"]):
        stop = StopStrings(codec, strings)
        for _ in range(40):
            response = np.concatenate([units[i] for i in rng.integers(len(units), size=12)])
            ended.append(first_end(tokenizer, response, strings))
            assert stop.length(response) == ended[-1], (strings, response)
    assert 0.2 < np.mean([end is None for end in ended]) < 0.8


def test_only_tokens_that_can_complete_a_string_are_looked_at():
    codec = Codec(byte_tokenizer(), [0])
    may_complete = StopStrings(codec, ["</answer>"]).may_complete
    assert [codec.pieces[i] for i in np.flatnonzero(may_complete)] == [">"]


def requests_with_strings(n):
    rng, codec = np.random.default_rng(0), letter_codec()
    stops = [StopStrings(codec, ["ab", "c"]), None, StopStrings(codec, ["ba"])]
    return [
        SampleRequest(tokens(rng, 4 + i), sample_seeds(range(n), i), stop)
        for i, stop in enumerate(stops)
    ]


@pytest.mark.parametrize("shared", [True, False])
def test_the_torch_sampler_stops(shared):
    sampler = TorchSampler(LanguageModel(tiny()[1], share_prompt=shared), [0], 16)
    assert_cut_at_strings(sampler, requests_with_strings(10), Sampling(max_new_tokens=12))


@pytest.mark.full
def test_the_triton_sampler_stops():
    from fgrpo.sampling.gpu.sampler import TritonSampler

    sampler = TritonSampler(tiny(head_dim=16, num_hidden_layers=1)[1], [0], rows=2)
    assert_cut_at_strings(sampler, requests_with_strings(2), Sampling(max_new_tokens=10))
