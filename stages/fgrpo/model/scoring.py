"""Log-probabilities of response tokens, with gradients."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.checkpoint import checkpoint

from fgrpo.model.language_model import LanguageModel
from fgrpo.model.packing import Packed
from fgrpo.model.sequences import Episode
from fgrpo.objective.regularisers import entropy

LOGITS_AT_ONCE = 2**25


def response_logprobs(lm: LanguageModel, episodes: Sequence[Episode], temperature: float) -> Tensor:
    """One value a response token, with the responses end to end."""
    return _score(lm, episodes, partial(_pick, temperature=temperature))


def response_logprobs_and_entropy(
    lm: LanguageModel, episodes: Sequence[Episode], temperature: float
) -> tuple[Tensor, Tensor]:
    both = _score(lm, episodes, partial(_pick, temperature=temperature, with_entropy=True))
    return both[:, 0], both[:, 1]


def _score(
    lm: LanguageModel, episodes: Sequence[Episode], pick: Callable[[Tensor, Tensor], Tensor]
) -> Tensor:
    responses = np.concatenate([episode.response for episode in episodes])
    targets = torch.as_tensor(responses, device=lm.device).long()

    def compute() -> Tensor:
        if not lm.shares_prompt:
            return pick(_plain_logits(lm, episodes), targets)
        packed = Packed(episodes, lm.device)
        hidden = lm.hidden_states(packed.ids, packed.positions, packed.attend, packed.responses)
        return _in_chunks(
            lambda states, ids: pick(lm.logits(states), ids),
            hidden,
            targets,
            rows=max(1, LOGITS_AT_ONCE // lm.vocab_size),
        )

    with lm.autocast():
        return lm.run(compute)


def tempered(logits: Tensor, temperature: float) -> Tensor:
    return logits.float() if temperature == 1 else logits.float() / temperature


def _pick(
    logits: Tensor, targets: Tensor, temperature: float, with_entropy: bool = False
) -> Tensor:
    logp = tempered(logits, temperature).log_softmax(-1)
    picked = logp.gather(-1, targets[:, None]).squeeze(-1)
    return torch.stack([picked, entropy(logp)], -1) if with_entropy else picked


def _in_chunks(
    score: Callable[[Tensor, Tensor], Tensor], hidden: Tensor, targets: Tensor, rows: int
) -> Tensor:
    if len(targets) <= rows:
        return score(hidden, targets)
    # The backward pass makes each chunk's logits again, so only one chunk is ever held.
    chunks = zip(hidden.split(rows), targets.split(rows), strict=True)
    return torch.cat([checkpoint(score, *chunk, use_reentrant=False) for chunk in chunks])


def _plain_logits(lm: LanguageModel, episodes: Sequence[Episode]) -> Tensor:
    """The model's own forward pass over right-padded rows; masks come from lengths."""
    rows = [torch.as_tensor(np.concatenate([e.prompt, e.response[:-1]])) for e in episodes]
    ids = pad_sequence(rows, batch_first=True).to(lm.device).long()
    columns = torch.arange(ids.shape[1])
    real = columns < torch.tensor([len(row) for row in rows])[:, None]
    predicts = real & (columns >= torch.tensor([len(e.prompt) - 1 for e in episodes])[:, None])
    output = lm.module(input_ids=ids, attention_mask=real.long().to(lm.device), use_cache=False)
    logits: Tensor = output.logits[predicts.to(lm.device)]
    return logits
