"""Small random models, and the plain computations that the fast path is held to."""

import copy

import numpy as np
import torch
from transformers import AutoConfig, AutoModelForCausalLM

from fgrpo.model.language_model import LanguageModel

VOCAB = 13
SHAPE = {
    "vocab_size": VOCAB,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "initializer_range": 0.2,
    "bos_token_id": 1,
    "eos_token_id": 0,
    "pad_token_id": 0,
}
OPTIONS = {"mistral": {"sliding_window": None}, "qwen3": {"tie_word_embeddings": True}}


def tiny(architecture="llama", **options):
    """The model under test, and a stock copy of it."""
    torch.manual_seed(0)
    config = AutoConfig.for_model(architecture, **SHAPE | OPTIONS.get(architecture, {}) | options)
    stock = AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    return LanguageModel(copy.deepcopy(stock)), stock


def varied(architecture="llama", **options):
    """As `tiny`, with no norm at 1 and no bias at 0, which a kernel could safely ignore."""
    stock = tiny(architecture, **options)[1]
    with torch.no_grad():
        for parameter in (p for p in stock.parameters() if p.dim() == 1):
            parameter.add_(0.3 * torch.randn_like(parameter))
    return LanguageModel(copy.deepcopy(stock)), stock


def assert_same_samples(ours, theirs):
    assert [t.tolist() for t in ours.tokens] == [t.tolist() for t in theirs.tokens]
    assert ours.stopped.tolist() == theirs.stopped.tolist()
    np.testing.assert_allclose(ours.token_logprobs, theirs.token_logprobs, atol=1e-4)
    np.testing.assert_allclose(ours.entropy, theirs.entropy, atol=1e-3)


def tokens(rng, length):
    return rng.integers(VOCAB, size=length).astype(np.int32)


def plain_logprobs(stock, episodes, temperature):
    """One padded batch through the stock forward pass; a tensor for each response."""
    rows = [[*episode.prompt.tolist(), *episode.response.tolist()] for episode in episodes]
    width = max(map(len, rows))
    ids = torch.tensor([row + [0] * (width - len(row)) for row in rows])
    mask = torch.tensor([[1] * len(row) + [0] * (width - len(row)) for row in rows])
    logits = stock(input_ids=ids, attention_mask=mask).logits[:, :-1] / temperature
    picked = logits.log_softmax(-1).gather(2, ids[:, 1:, None])[..., 0]
    return [
        picked[i, len(episode.prompt) - 1 : len(row) - 1]
        for i, (episode, row) in enumerate(zip(episodes, rows, strict=True))
    ]


def count_tokens(module):
    """A list that receives the number of tokens in each forward pass."""
    seen = []
    module.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: seen.append(inputs[0].numel())
    )
    return seen


class Notes:
    def __init__(self):
        self.notes = []

    def note(self, text):
        self.notes.append(text)

    def phase(self, text):
        pass

    def progress(self, done, total, figures):
        pass
