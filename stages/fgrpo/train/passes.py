"""How an update is cut into passes, so that it fits the device and keeps it busy."""

import json
from collections.abc import Callable
from dataclasses import replace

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
from fgrpo.train.footprint import Footprint, Passes

_COMPILE_FROM_FLOP, _COMPILE_FROM_STEPS = 3e16, 2000
"""Compiling takes about half a minute, and saves about a quarter of each update."""
_COMPILING_UPDATES = 3


def repays_compiling(shape: Shape, train: Train, steps: int, ranks: int) -> bool:
    tokens = train.prompts * train.group_size * train.max_new_tokens / 2 / ranks
    return (
        steps >= _COMPILE_FROM_STEPS or 6 * shape.parameters * tokens * steps >= _COMPILE_FROM_FLOP
    )


class PassPlanner:
    """Follows the free memory, and remembers what did not fit, also over a restart."""

    def __init__(
        self,
        lm: LanguageModel,
        job: Job,
        compile_it: bool = False,
        sharded: bool = False,
        release: Callable[[], None] = lambda: None,
    ) -> None:
        """`release` makes the sampler give back its memory."""
        self._lm, self._job, self._release = lm, job, release
        trained = sum(p.numel() for p in lm.module.parameters() if p.requires_grad)
        shards = job.ranks.size if sharded else 1
        counted = sum(p.numel() for n, p in lm.module.named_parameters() if ".lora_" not in n)
        experts = any(".experts.lora_" in name for name, _ in lm.module.named_parameters())
        shape = replace(lm.shape, counted=counted)
        self._footprint = Footprint(shape, lm.dtype.itemsize, lm.mixed, trained, shards, experts)
        self._folder = job.scratch / "passes"
        saved = [json.loads(path.read_bytes()) for path in self._folder.glob("*.json")]
        limits = [one for one in saved if one["runtime"] == self._settings()]
        self._most_tokens = min((one["tokens"] for one in limits), default=2**62)
        self._must_recompute = any(one["recompute"] for one in limits)
        lm.compiles = compile_it and all(one["compile"] for one in limits)
        self.tokens, self._longest, self._updates = PASS_TOKENS, 0, 0

    def plan(self, longest: int) -> None:
        """Sizes the next update's passes. `longest` is its longest prompt with its response."""
        lm, self._longest = self._lm, longest
        self._updates += longest > 0
        passes = self._fit()
        # Freeing the sampler's cache and taking it again is slow, so it stays where there is room.
        ran_out = self._most_tokens < passes.tokens or self._must_recompute
        if ran_out or not self._footprint.is_ample(passes, longest):
            self._release()
            passes = self._fit()
        if lm.device.type != "cpu" and not (
            lm.shares_prompt or self._job.runtime.micro_batch_tokens
        ):
            # The plain path holds all of a pass's logits.
            passes = passes._replace(tokens=min(passes.tokens, passes.logits // lm.vocab_size))
        self.tokens, lm.logits_at_once = min(passes.tokens, self._most_tokens), passes.logits
        lm.recompute_above = 0 if self._must_recompute else passes.recompute_above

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

    def _fit(self) -> Passes:
        device, job = self._lm.device, self._job
        free = None if device.type == "cpu" else min(job.ranks.gather(free_bytes(device)))
        return self._footprint.fit(job.runtime, free)

    def _use_less_memory(self) -> str | None:
        lm = self._lm
        self._release()
        lm.logits_at_once = max(LOGITS_AT_ONCE, lm.logits_at_once // 2)
        if self.tokens > max(1, self._longest):  # a response is never cut
            self.tokens = self._most_tokens = max(self._longest, self.tokens // 2, 1)
            return f"Out of memory; going on with {self.tokens:,} tokens a pass."
        if lm.recompute_above and self._job.runtime.activation_checkpointing is None:
            lm.recompute_above, self._must_recompute = 0, True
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
