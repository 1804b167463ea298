"""Log-probabilities of response tokens, with gradients."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fgrpo.model.attention import recomputed
from fgrpo.model.compiling import compiled
from fgrpo.model.devices import upload
from fgrpo.model.language_model import LanguageModel
from fgrpo.model.packing import Packed
from fgrpo.model.sequences import Episode, drawn_mask
from fgrpo.objective.regularisers import entropy

MAX_LOGPROB_GAP = {torch.float32: 0.005, torch.bfloat16: 0.1}
"""Mean nats a token between two ways to run one model. Rounding alone stays well below these."""


def tempered(logits: Tensor, temperature: float) -> Tensor:
    return logits.float() if temperature == 1 else logits.float() / temperature


def response_logprobs(
    lm: LanguageModel, episodes: Sequence[Episode], temperature: float, with_entropy: bool = False
) -> Tensor:
    """One value for each of the episodes' `targets`, end to end. Entropy is a second column."""
    targets = upload(np.concatenate([episode.targets for episode in episodes]), lm.device).long()
    pick = compiled(_pick) if lm.compiles else _pick

    def score(states: Tensor, ids: Tensor) -> Tensor:
        # A copy, or a compiled function would be tied to the size of what ids is a part of.
        return pick(lm.head(states), ids.clone(), temperature, with_entropy)

    def compute() -> Tensor:
        if not lm.shares_prompt:
            return pick(_plain_logits(lm, episodes), targets, temperature, with_entropy)
        row = Packed(episodes, lm.device)
        hidden = lm.hidden_states(row.ids, row.positions, row.layout, row.responses, lm.compiles)
        if len(targets) < len(hidden):  # observations need no logits
            hidden = hidden.index_select(0, upload(np.flatnonzero(drawn_mask(episodes)), lm.device))
        if len(targets) <= (rows := max(1, lm.logits_at_once // lm.vocab_size)):
            return score(hidden, targets)
        # The backward pass makes each chunk's logits again, so only one chunk is ever held.
        chunks = zip(hidden.split(rows), targets.split(rows), strict=True)
        return torch.cat([recomputed(score, *chunk) for chunk in chunks])

    with lm.autocast():
        return lm.run(compute)


def _pick(logits: Tensor, targets: Tensor, temperature: float, with_entropy: bool) -> Tensor:
    if torch.compiler.is_compiling():  # sums fuse into one reading of the logits; a gather does not
        x = tempered(logits, temperature)
        total = x.logsumexp(-1, keepdim=True)
        is_target = torch.arange(x.shape[1], device=x.device) == targets[:, None]
        logp, picked = x - total, torch.where(is_target, x, 0.0).sum(-1) - total[:, 0]
    else:
        logp = tempered(logits, temperature).log_softmax(-1)
        picked = logp.gather(-1, targets[:, None]).squeeze(-1)
    return torch.stack([picked, entropy(logp)], -1) if with_entropy else picked


def _plain_logits(lm: LanguageModel, episodes: Sequence[Episode]) -> Tensor:
    """The model's own forward pass over right-padded rows; masks come from lengths."""
    rows = [torch.as_tensor(np.concatenate([e.prompt, e.response[:-1]])) for e in episodes]
    padded = pad_sequence(rows, batch_first=True).numpy()
    columns = np.arange(padded.shape[1])
    real = columns < np.array([len(row) for row in rows])[:, None]
    predicts = real & (columns >= np.array([len(e.prompt) - 1 for e in episodes])[:, None])
    predicts[predicts] = drawn_mask(episodes)
    ids, mask, places = (
        upload(x, lm.device).long() for x in (padded, real, np.flatnonzero(predicts))
    )
    output = lm.module(input_ids=ids, attention_mask=mask, use_cache=False)
    logits: Tensor = output.logits.flatten(0, 1).index_select(0, places)
    return logits
