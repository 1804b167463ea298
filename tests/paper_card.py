"""A GPU that exists only as a memory ledger.

Models live on the meta device and kernels do nothing, so the real sampler and trainer make their
real allocations at full size. The ledger knows no fragmentation: its figures are lower bounds.
"""

import json
import weakref
from collections import Counter
from contextlib import ExitStack, contextmanager, nullcontext
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import torch
import triton
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModelForCausalLM
from triton.runtime.interpreter import InterpretedFunction

from fgrpo.config.runtime import Runtime
from fgrpo.model.devices import choose_dtype
from fgrpo.model.language_model import LanguageModel
from fgrpo.sampling.gpu.graphs import Graphs, graph_rows
from fgrpo.sampling.gpu.rounds import IDLE, STEPS, Drawn
from fgrpo.sampling.gpu.runner import Runner
from model_folders import save_model

# By their nominal GB: the bytes that CUDA reports, and the compute capability.
CARDS = {12: (12.5e9, 86), 16: (15.8e9, 75), 24: (25.2e9, 89), 80: (85.0e9, 90)}
CONTEXT_BYTES = 450_000_000
_FIELDS = (
    "model_type num_hidden_layers hidden_size intermediate_size num_attention_heads "
    "num_key_value_heads head_dim vocab_size tie_word_embeddings"
)
_SHAPES = {
    "maze": ("llama", 2, 64, 128, 2, 2, 32, 8, False),
    "1.5b": ("qwen2", 28, 1536, 8960, 12, 2, 128, 151_936, True),
    "7b": ("qwen2", 28, 3584, 18944, 28, 4, 128, 152_064, False),
    "gemma-2b": ("gemma2", 26, 2304, 9216, 8, 4, 256, 256_000, True),
}


def config_of(name, **changes):
    values = dict(zip(_FIELDS.split(), _SHAPES[name], strict=True))
    return AutoConfig.for_model(**values | {"max_position_embeddings": 32768} | changes)


def meta_model(config, dtype):
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(config, dtype=dtype)


def model_folder(folder, name):
    """A real model's config beside a small tokenizer, with no weights."""
    save_model(folder)
    (folder / "model.safetensors").unlink()
    (folder / "config.json").write_text(json.dumps(config_of(name, eos_token_id=0).to_dict()))
    return folder


def _tensors(values):
    for value in values:
        if isinstance(value, torch.Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _signature(value):
    if isinstance(value, torch.Tensor):
        return value.shape, value.stride(), value.dtype, value.is_meta
    return tuple(map(_signature, value)) if isinstance(value, list | tuple) else value


class Ledger(TorchDispatchMode):
    """Counts the bytes alive on the meta device, and refuses more than the card has."""

    _layouts = {}  # noqa: RUF012  meta kernels are slow, and each layer repeats the last one's

    def __init__(self, gigabytes):
        super().__init__()
        self.total, self.capability = int(CARDS[gigabytes][0]), CARDS[gigabytes][1]
        self.live = self.peak = CONTEXT_BYTES
        self.hidden = 0
        """Bytes that the card reports as free, and does not give."""
        self.in_graphs = self.refusals = self.emptied = 0
        self.products = Counter()
        self.kernel_builds = set()
        self._storages = set()

    def take(self, size):
        if self.live + size > self.total - self.hidden:
            self.refusals += 1
            raise torch.OutOfMemoryError(f"{size:,} more bytes, with {self.live:,} in use")
        self.live += size
        self.peak = max(self.peak, self.live)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, function.overloadpacket.__name__
        given = list(_tensors([*args, *kwargs.values()]))
        if given and given[0].is_meta:
            if name == "_local_scalar_dense":
                return 0.0
            if name == "_to_copy" and kwargs.get("device") == torch.device("cpu"):
                return torch.zeros(given[0].shape, dtype=kwargs.get("dtype") or given[0].dtype)
        assert len({x.device for x in given if x.dim()}) < 2, f"{function} mixes devices"
        result = self._run(function, args, kwargs, given)
        if name in ("mm", "addmm", "addmm_"):
            self.products[result.dtype] += 1
        if not function.is_view:
            old = {x.untyped_storage()._cdata for x in given}
            self.add(x for x in _tensors([result]) if x.untyped_storage()._cdata not in old)
        return result

    def add(self, tensors):
        for storage in (x.untyped_storage() for x in tensors if x.is_meta):
            if storage._cdata not in self._storages:
                self.take(storage.nbytes())
                self._storages.add(storage._cdata)
                weakref.finalize(storage, self._free, storage._cdata, storage.nbytes())

    def _free(self, key, size):
        self._storages.discard(key)
        self.live -= size

    def _run(self, function, args, kwargs, given):
        schema = function._schema
        aliases = schema.is_mutable or function.is_view or "_unsafe_view" in schema.name
        if aliases or not (given and given[0].is_meta):
            return function(*args, **kwargs)
        key = (function, _signature(args), _signature(tuple(kwargs.items())))
        if layout := self._layouts.get(key):
            return torch.empty_strided(*layout[:2], dtype=layout[2], device="meta")
        if isinstance(result := function(*args, **kwargs), torch.Tensor) and result.is_meta:
            self._layouts[key] = _signature(result)
        return result

    def runtime(self, **settings):
        return Runtime(**settings).model_copy(update={"device": "meta"})


class _FusedNorm(torch.autograd.Function):
    """CUDA's RMS norm keeps only its input. The meta device's is made of parts, which keep more."""

    @staticmethod
    def forward(ctx, x, size, weight, epsilon):
        ctx.save_for_backward(x, weight)
        return torch.empty_like(x)

    @staticmethod
    def backward(ctx, _):
        x, weight = map(torch.empty_like, ctx.saved_tensors)
        return x, None, weight, None


class _Autocast:
    """What autocast does to linear layers, which it does not do on the meta device."""

    def __init__(self):
        self._linear, self._copies, self._on = torch.nn.functional.linear, {}, False

    @contextmanager
    def during(self, lm):
        self._on = lm.mixed  # and afterwards, for blocks that are recomputed
        try:
            yield
        finally:
            self._copies.clear()

    def linear(self, x, *weights):
        if self._on:
            x, weights = x.bfloat16(), [w if w is None else self._copy(w) for w in weights]
        return self._linear(x, *weights)

    def _copy(self, weight):
        if torch._C._current_graph_task_id() >= 0 or not weight.requires_grad:
            return weight.bfloat16()
        if weight not in self._copies:
            self._copies[weight] = weight.bfloat16()
        return self._copies[weight]


def _efficient_attention(q, k, v, mask, is_causal, scale):
    """CUDA's kernel for float32. The meta device's would hold every score."""
    attend = torch.ops.aten._scaled_dot_product_efficient_attention
    return attend(q, k, v, None, True, 0.0, is_causal, scale=scale)[0]


def _finish_at_once(round_):
    """Every sample of the round draws the stop token."""
    log = np.full((3, STEPS, round_.rows), IDLE)
    log[:, 0] = np.arange(round_.rows), round_.lengths[: round_.rows], np.zeros(round_.rows)
    return Drawn(*log, *np.zeros((2, *log[0].shape))), np.full(round_.rows, IDLE)


@contextmanager
def paper_card(gigabytes):
    card, autocast, start, rounds = Ledger(gigabytes), _Autocast(), Runner.start, []

    def load_module(folder, runtime, dtype=None):
        return meta_model(AutoConfig.from_pretrained(folder), dtype or choose_dtype(runtime))

    def capture(graphs, step):
        """A graph's working memory stays taken, though torch counts it as unused."""
        before, peak, card.peak = card.live, card.peak, card.live
        step()
        growth = max(0, card.peak - before - vars(graphs).setdefault("held", 0))
        card.peak = max(peak, card.peak)
        card.take(growth)
        graphs.held, card.in_graphs = graphs.held + growth, card.in_graphs + growth
        weakref.finalize(graphs, give_back, growth)
        return lambda: None

    def give_back(size):
        card.live, card.in_graphs = card.live - size, card.in_graphs - size

    def launch(kernel, *_, **options):
        card.kernel_builds.add((kernel.fn.__name__, options.get("num_warps"), options.get("SPLIT")))

    def started(runner, round_, *rest):
        rounds.append(round_)
        return start(runner, round_, *rest)

    def empty_cache():
        card.emptied += 1

    cuda = {
        "mem_get_info": lambda *_: (card.total - card.live, card.total),
        "memory_reserved": lambda *_: card.in_graphs,
        "memory_allocated": lambda *_: 0,
        "empty_cache": empty_cache,
        "get_device_capability": lambda *_: divmod(card.capability, 10),
        "get_device_properties": lambda *_: SimpleNamespace(multi_processor_count=128),
        "is_bf16_supported": lambda *_: card.capability >= 80,
        "device_of": lambda _: nullcontext(),
    }
    with ExitStack() as stack:
        for change in (
            patch.multiple(torch.cuda, **cuda),
            patch.multiple(Graphs, capture=capture, rows=lambda _, busy: graph_rows(busy)),
            patch.multiple(Runner, start=started, finish=lambda *_: _finish_at_once(rounds.pop())),
            patch.object(InterpretedFunction, "run", launch),
            patch.object(triton.JITFunction, "run", launch),
            patch.object(torch.optim.AdamW, "step"),  # the fused one allocates nothing
            patch.object(LanguageModel, "autocast", lambda lm: autocast.during(lm)),
            patch("torch.nn.functional.linear", autocast.linear),
            patch("fgrpo.model.decoder.rms_norm", _FusedNorm.apply),
            patch("fgrpo.model.attention.scaled_dot_product_attention", _efficient_attention),
            patch("fgrpo.model.probe.difference", return_value=None),  # it needs values
            patch("fgrpo.train.learner.load_module", load_module),
            patch("fgrpo.sampling.triton_sampler.load_module", load_module),
            card,
        ):
            stack.enter_context(change)
        yield card
