"""How an update is cut into passes, so that it fits the device and keeps it busy."""

import json
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch._dynamo.exc import TorchDynamoException

from fgrpo.config.train import Train
from fgrpo.errors import RestartRanks
from fgrpo.files import to_json, write_text
from fgrpo.jobs.specs.job import Job
from fgrpo.model.devices import free_bytes, free_memory
from fgrpo.model.language_model import LOGITS_AT_ONCE, LanguageModel
from fgrpo.model.sequences import PASS_TOKENS
from fgrpo.model.shape import Shape

_FULL_PASS_VALUES = 2**25
"""Tokens times width. A larger pass is no faster."""
_MOST_LOGITS, _BYTES_A_LOGIT = 2**29, 16
_SHARE_OF_FREE_MEMORY = 0.85
_COMPILE_FROM_FLOP, _COMPILE_FROM_STEPS = 3e16, 2000
"""Compiling takes about half a minute, and saves about a quarter of each update."""
_COMPILING_UPDATES = 3


class Passes(NamedTuple):
    tokens: int
    recompute: bool
    logits: int = LOGITS_AT_ONCE


def fit_passes(
    shape: Shape,
    free: int,
    value_bytes: int,
    longest: int,
    tokens: int | None = None,
    recompute: bool | None = None,
) -> Passes:
    """The fastest passes within `free` bytes. `longest` is one prompt with its response."""
    usable = int(_SHARE_OF_FREE_MEMORY * free)
    logits = max(LOGITS_AT_ONCE, min(_MOST_LOGITS, usable // 8 // _BYTES_A_LOGIT))
    full = _FULL_PASS_VALUES // shape.width

    def fitting(recomputed: bool) -> int:
        return (usable - _BYTES_A_LOGIT * logits) // shape.activation_bytes(value_bytes, recomputed)

    if recompute is None:  # it costs a third more arithmetic, which is better than small passes
        recompute = fitting(False) < max(longest, tokens or full // 4)
    return Passes(tokens or max(1, min(full, fitting(recompute))), recompute, logits)


def repays_compiling(shape: Shape, train: Train, steps: int, ranks: int) -> bool:
    tokens = train.prompts * train.group_size * train.max_new_tokens / 2 / ranks
    return (
        steps >= _COMPILE_FROM_STEPS or 6 * shape.parameters * tokens * steps >= _COMPILE_FROM_FLOP
    )


class PassPlanner:
    """Follows the free memory, and remembers what did not fit, also over a restart."""

    def __init__(self, lm: LanguageModel, shape: Shape, job: Job, compile_it: bool) -> None:
        self._lm, self._shape, self._job = lm, shape, job
        self._folder = job.scratch / "passes"
        saved = [json.loads(path.read_bytes()) for path in self._folder.glob("*.json")]
        limits = [one for one in saved if one["runtime"] == self._settings()]
        self._most_tokens = min((one["tokens"] for one in limits), default=2**62)
        self._must_recompute = any(one["recompute"] for one in limits)
        lm.compiles = compile_it and all(one["compile"] for one in limits)
        self.tokens, self._longest, self._updates = PASS_TOKENS, 0, 0

    def plan(self, longest: int) -> None:
        """Call it before each update, once the sampler has given back its memory."""
        lm, runtime, self._longest = self._lm, self._job.runtime, longest
        self._updates += longest > 0
        asked = runtime.micro_batch_tokens, runtime.activation_checkpointing
        passes = Passes(asked[0] or PASS_TOKENS, bool(asked[1]))
        if lm.device.type == "cuda":
            free = min(self._job.ranks.gather(free_bytes(lm.device))) - self._coming_bytes()
            passes = fit_passes(self._shape, free, lm.dtype.itemsize, longest, *asked)
            if not (lm.shares_prompt or asked[0]):  # the plain path holds all of a pass's logits
                passes = passes._replace(tokens=min(passes.tokens, passes.logits // lm.vocab_size))
        self.tokens, lm.logits_at_once = min(passes.tokens, self._most_tokens), passes.logits
        lm.recomputes = passes.recompute or self._must_recompute

    def retrying(self, work: Callable[[int], None]) -> None:
        """Calls `work` with the tokens of a pass, until it gets through."""
        while True:
            # Later on, a shape that the compiled code does not cover runs without it.
            settled = self._lm.compiles and self._updates > _COMPILING_UPDATES
            try:
                with torch.compiler.set_stance("eager_on_recompile" if settled else "default"):
                    work(self.tokens)
                return
            except torch.OutOfMemoryError:
                if not (remedy := self._use_less_memory()):
                    raise
            except TorchDynamoException as error:
                if self._job.runtime.compile or not self._lm.compiles:
                    raise
                self._lm.compiles = False
                remedy = f"Compiling failed, so training goes on without: {error}"
            if self._job.ranks.size > 1:  # the others wait in a collective that cannot be left
                self._remember()
                raise RestartRanks(remedy)
            self._job.report.note(remedy)
            self._lm.module.zero_grad()
            free_memory()

    def _coming_bytes(self) -> int:
        """Gradients, and weights in the dtype of the arithmetic, which a pass adds."""
        lm, shape, ranks = self._lm, self._shape, self._job.ranks.size
        gradients = 4 * sum(p.numel() for p in lm.module.parameters() if p.requires_grad) // ranks
        if ranks > 1:  # the embeddings and their gradient are whole during a pass
            return gradients + shape.embeddings * (lm.dtype.itemsize + 4)
        return gradients + lm.mixed * shape.parameters * lm.dtype.itemsize

    def _use_less_memory(self) -> str | None:
        lm = self._lm
        lm.logits_at_once = max(LOGITS_AT_ONCE, lm.logits_at_once // 2)
        if self.tokens > max(1, self._longest):  # a response is never cut
            self.tokens = self._most_tokens = max(self._longest, self.tokens // 2, 1)
            return f"Out of memory; going on with {self.tokens:,} tokens a pass."
        if not lm.recomputes and self._job.runtime.activation_checkpointing is None:
            lm.recomputes = self._must_recompute = True
            return "Out of memory; going on with activation checkpointing."
        return None

    def _remember(self) -> None:
        limits = {"tokens": self._most_tokens, "recompute": self._must_recompute}
        limits |= {"compile": self._lm.compiles}
        path = self._folder / f"rank{self._job.ranks.rank}.json"
        write_text(path, to_json({"runtime": self._settings(), **limits}))

    def _settings(self) -> str:
        names = {"micro_batch_tokens", "activation_checkpointing", "compile", "processes", "nodes"}
        return self._job.runtime.model_dump_json(include=names)
