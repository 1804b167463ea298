"""What an unknown setting may have meant. A look-alike with another meaning is not offered."""

from collections.abc import Sequence
from difflib import SequenceMatcher

_ELSEWHERE_CALLED = {
    "lr": "learning_rate",
    "gamma": "focal_gamma focal",
    "group_size": "n num_generations rollouts samples",
    "n": "num_samples n_samples samples",
    "max_new_tokens": "max_tokens max_completion_length max_response_length",
    "steps": "max_steps num_steps total_training_steps",
    "epochs": "num_epochs num_train_epochs total_epochs",
    "prompts": "batch_size train_batch_size",
    "kl_penalty": "beta kl kl_coef",
    "entropy_bonus": "entropy_coef entropy_coeff",
    "clip_low": "epsilon clip_ratio_low",
    "clip_high": "epsilon_high clip_ratio_high",
    "checkpoint_steps": "save_steps save_freq",
    "keep_checkpoints": "save_total_limit",
    "stop": "stop_strings stop_sequences until",
    "seeds": "seed",
    "source": "model_name_or_path path",
}
"""By setting, its names in TRL, verl and the like."""


def meant(name: str, beside: Sequence[str], elsewhere: Sequence[str]) -> str:
    """`beside` has the settings of the same section, and `elsewhere` the paths of all others."""
    name = name.lower().replace("-", "_")
    synonyms = [own for own, others in _ELSEWHERE_CALLED.items() if name in others.split()]
    slips = sorted((f for f in beside if _slip(name, f)), key=lambda f: -_likeness(name, f))
    found = [field for field in synonyms if field in beside] + slips
    found += [p for own in (*synonyms, name) for p in elsewhere if p.rpartition(".")[2] == own]
    return f"Did you mean '{found[0]}'?" if found else f"Valid names: {', '.join(beside)}."


def _slip(typed: str, field: str) -> bool:
    """Word by word, or `min_new_tokens` would pass for `max_new_tokens`."""
    ours, theirs = typed.split("_"), field.split("_")
    if len(ours) != len(theirs):
        return "".join(ours) == "".join(theirs)
    return all(_likeness(*pair) > 0.8 or _swapped(*pair) for pair in zip(ours, theirs, strict=True))


def _swapped(one: str, other: str) -> bool:
    return any(
        one == other[:i] + other[i + 1] + other[i] + other[i + 2 :] for i in range(len(other) - 1)
    )


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one, other).ratio()
