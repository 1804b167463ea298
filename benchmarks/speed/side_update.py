"""One update on a group whose responses all have the greatest length."""

import numpy as np
from side_fgrpo import Watcher
from work import Side

from fgrpo.jobs.workspace import Workspace
from fgrpo.model.loading import load_model
from fgrpo.model.sequences import PASS_TOKENS, Episode
from fgrpo.train.loss import Loss
from fgrpo.train.optimizer import Optimizer
from fgrpo.train.update import MiniBatch

side = Side()
work, params, rng = side.work, Workspace(side.folder).params(), np.random.default_rng(0)
lm = load_model(side.folder / work.model, params.runtime, Watcher())
prompt = np.array(work.problems[0][0]["ids"], np.int32)
responses = rng.integers(lm.vocab_size, size=(work.n, work.max_new_tokens), dtype=np.int32)
group = [(Episode(prompt, response), float(rng.normal())) for response in responses]
optimizer = Optimizer(lm.module)

side.start()
MiniBatch(Loss(lm, params.train), [group]).backward(PASS_TOKENS)
norm = optimizer.step(params.train.lr)
side.stop()
if not 0 < norm < np.inf:
    raise SystemExit(f"The gradient's norm is {norm}.")
side.report(prompt_tokens=[work.n * len(prompt)], tokens=[responses.size])
