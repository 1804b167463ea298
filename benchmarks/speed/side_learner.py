"""Updates alone, as a train job makes them, on random responses of geometric lengths."""

from pathlib import Path

import numpy as np
from side_fgrpo import Watcher
from work import Side

from fgrpo.jobs.specs import read_spec
from fgrpo.jobs.specs.job import Job
from fgrpo.jobs.workspace import Workspace
from fgrpo.model.sequences import Episode
from fgrpo.train.learner import Learner
from fgrpo.train.update import StepGroups

side = Side()
work, rng = side.work, np.random.default_rng(0)
spec = read_spec(side.folder / "artifacts/specs/train/fgrpo-0.json")
job = Job(spec, side.folder, side.folder, Workspace(side.folder).params().runtime, Watcher())
learner, tokens = Learner(Path(work.model), spec.train, 0, job), []
prompts = [np.array(problem["ids"], np.int32) for problem in work.problems[0]]
for _ in range(work.turns):
    lengths = rng.geometric(2 / work.max_new_tokens, (len(prompts), work.n))
    lengths = lengths.clip(max=work.max_new_tokens)
    groups = [
        [(Episode(p, rng.integers(learner.lm.vocab_size, size=n, dtype="i4")), 1.0) for n in own]
        for p, own in zip(prompts, lengths, strict=True)
    ]
    side.start()
    learner.update(StepGroups(groups), spec.train.lr)
    side.stop()
    tokens.append(int(lengths.sum()))
side.report(prompt_tokens=[work.n * sum(map(len, prompts))] * work.turns, tokens=tokens)
