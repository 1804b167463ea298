"""Supervised training of a start model: the mean loss over the assistant's tokens of a batch."""

import json
import math
import time
from collections.abc import Sequence
from pathlib import Path

import polars as pl
from torch import Tensor

from fgrpo.config.models import WarmStart
from fgrpo.errors import InputError
from fgrpo.files import write_text
from fgrpo.formats.demonstrations import Demonstration, read_demonstrations
from fgrpo.formats.problems import read_problems
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.codec import Codec, load_codec
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.scoring import response_logprobs
from fgrpo.model.sequences import Episode
from fgrpo.model.turns import TurnFormat
from fgrpo.ranks import Ranks
from fgrpo.train.checkpoint import Checkpointer
from fgrpo.train.learner import Trainer, shards_weights
from fgrpo.train.new_model import maze_tokenizer, text_tokenizer, write_new_llama
from fgrpo.train.passes import PassPlanner
from fgrpo.train.schedule import batch_indices, learning_rate
from fgrpo.train.update import FILLER, own_passes

LOSSES = "warm_start.csv"


def warm_start(settings: WarmStart, source: Path | None, job: Job) -> Details:
    """Trains the model in `source`, or else a new one."""
    shown, train, ranks = _demonstrations(job), settings.train, job.ranks
    if not (folder := source):
        texts = (m["content"] for prompt, turns in shown for m in (*prompt.prompt, *turns))
        tokenizer = maze_tokenizer() if "golds" in job.spec.inputs else text_tokenizer(texts)
        write_new_llama(settings, tokenizer, folder := job.scratch / "new")
    episodes = _episodes(load_codec(folder, job.runtime.trust_remote_code), shown, job)
    sharded = shards_weights(train, ranks.size)
    trainer = Trainer(folder, train, settings.seed, job, sharded)
    passes = PassPlanner(trainer.lm, job, bool(job.runtime.compile), sharded)
    with Checkpointer(job, trainer.optimizer) as checkpointer:
        done, saved = checkpointer.restore(), job.scratch / "losses.json"
        log = json.loads(saved.read_bytes())[:done] if saved.exists() else []
        job.report.progress(done, settings.steps, {})
        for step in range(done + 1, settings.steps + 1):
            began = time.perf_counter()
            chosen = batch_indices(len(episodes), settings.batch, settings.seed, step)
            lr = learning_rate(train.lr, train, step, settings.steps)
            loss, tokens = _backward(trainer.lm, passes, [episodes[i] for i in chosen], ranks)
            if not math.isfinite(trainer.optimizer.step(lr)):
                job.report.note(f"Step {step}: skipped an update whose gradient was not finite.")
            log.append({"step": step, "loss": loss, "lr": lr, "tokens": tokens})
            figures = {"loss": loss, "tokens/s": tokens / (time.perf_counter() - began)}
            if checkpointer.due():
                ranks.once(lambda: write_text(saved, json.dumps(log)))
                checkpointer.save(step)
            job.report.progress(step, settings.steps, figures)

    trainer.save(weights := job.output("weights"))
    if "demonstrations" in job.spec.inputs or source:  # a maze model's bytes are in stored keys
        ranks.once(lambda: write_text(weights / LOSSES, pl.DataFrame(log).write_csv()))
    return trainer.lm.describe() | {"tokens": sum(line["tokens"] for line in log)}


def _backward(
    lm: LanguageModel, passes: PassPlanner, batch: Sequence[Episode], ranks: Ranks
) -> tuple[float, int]:
    """Accumulates a batch's gradient, and gives its loss and the tokens that it is a mean over."""
    tokens = sum(len(episode.targets) for episode in batch)
    losses: list[Tensor] = []

    def run(budget: int) -> None:
        losses.clear()
        for part in own_passes(batch, budget, lm, ranks):
            logp = response_logprobs(lm, [batch[i] for i in part] or [FILLER], temperature=1.0)
            loss = -logp.sum() / tokens * bool(part)
            (loss * ranks.size).backward()  # the ranks' gradients are averaged
            losses.append(loss.detach())

    passes.plan(max(len(episode.prompt) + len(episode.response) for episode in batch))
    passes.retrying(run)
    return sum(ranks.gather(float(sum(losses)))), tokens


def _demonstrations(job: Job) -> list[Demonstration]:
    """A maze's is its solution."""
    if "demonstrations" in job.spec.inputs:
        return read_demonstrations(job.input("demonstrations"))
    mazes = read_problems(job.input("prompts"), job.input("golds"))
    return [Demonstration(maze, [{"role": "assistant", "content": maze.answer}]) for maze in mazes]


def _episodes(codec: Codec, shown: Sequence[Demonstration], job: Job) -> list[Episode]:
    """A demonstration that overflows the context is left out, since a cut one would never end."""
    prompts, turns = zip(*shown, strict=True)
    for warning in codec.warnings(prompts):
        job.report.note(f"Warning: {warning}")
    episodes = TurnFormat(codec).demonstrations(prompts, turns)
    limit = codec.context_length or math.inf
    fitting = [e for e in episodes if len(e.prompt) + len(e.response) <= limit]
    if lost := len(episodes) - len(fitting):
        text = f"{lost:,} of {len(episodes):,} demonstrations exceed the context of {limit:,}"
        if not fitting:
            raise InputError(f"{text}. Use shorter ones, or a model with a longer context.")
        job.report.note(f"Warning: {text}, and are left out.")
    return fitting
