"""The arithmetic that a training step needs, and how fast this machine multiplies matrices."""

import timeit

import torch
from transformers import AutoConfig
from work import Work

from fgrpo.model import linear


def matmul_gflops(threads: int, size: int = 2048) -> float:
    """The best of ten float32 products, through torch's default library and through oneDNN."""
    torch.set_num_threads(threads)
    a, b, out = torch.randn(3, size, size)
    layer = torch.nn.Linear(size, size, bias=False).requires_grad_(False)
    linear.install(layer)
    products = (lambda: torch.mm(a, b, out=out), lambda: layer(a))
    seconds = min(min(timeit.repeat(product, number=1, repeat=10)) for product in products)
    return 2 * size**3 / seconds / 1e9


def gpu_gflops() -> float:
    """The best of ten large bfloat16 products."""
    if not torch.cuda.is_available():
        return matmul_gflops(torch.get_num_threads(), size=512)
    size = 8192
    a, b = torch.randn(2, size, size, device="cuda", dtype=torch.bfloat16)
    times = timeit.repeat(lambda: (a @ b)[0, 0].item(), number=1, repeat=10)
    return 2 * size**3 / min(times) / 1e9


def step_gflop(work: Work, prompt: float, response: float, active: float) -> float:
    """From a Llama's shape, the mean lengths, and the share of groups that are active.

    Each prompt counts once. Sampling is one forward pass, and training three, on active groups.
    """
    config = AutoConfig.from_pretrained(work.model)
    queries = config.num_attention_heads * config.head_dim
    keys = config.num_key_value_heads * config.head_dim
    weights = config.hidden_size * (2 * queries + 2 * keys + 3 * config.intermediate_size)
    tokens = prompt + work.n * response
    attended = prompt**2 / 2 + work.n * response * (prompt + response / 2)
    layers = config.num_hidden_layers * (2 * weights * tokens + 4 * queries * attended)
    head = 2 * config.hidden_size * config.vocab_size * work.n * response
    return float(work.prompts * (layers + head) * (1 + 3 * active) / 1e9)
