"""The user's own estimator and surrogate, made to look like those of the methods' table."""

import traceback
from collections.abc import Callable
from inspect import Parameter, signature
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fgrpo.config.grading import GraderSettings
from fgrpo.config.train import Train
from fgrpo.errors import InputError, suggest, without_key
from fgrpo.jobs.specs import TrainSpec
from fgrpo.objective.surrogates import Surrogate
from fgrpo.user_code import file_of, load_function

Range = tuple[float, float]


class _Function:
    """A user's function. It gets copies of its tensors, and the further arguments that it names."""

    setting: str
    leading: tuple[str, ...]
    offered: tuple[str, ...]

    def __init__(self, reference: str, train: Train, root: Path) -> None:
        self._reference, self._function = reference, load_function(reference, root)
        parameters = list(signature(self._function).parameters.values())
        first, rest = parameters[: len(self.leading)], parameters[len(self.leading) :]
        if sum(p.kind <= Parameter.POSITIONAL_OR_KEYWORD for p in first) < len(self.leading):
            raise self.fault(f"must start with the arguments ({', '.join(self.leading)}).")
        if taken := [name for name in train.method_args if name in self.offered]:
            raise InputError(f"train.method_args: {self.setting} is given '{taken[0]}' already.")
        known = [*self.offered, *train.method_args]
        takes_all = any(p.kind is Parameter.VAR_KEYWORD for p in rest)
        rest = [p for p in rest if p.kind not in (Parameter.VAR_KEYWORD, Parameter.VAR_POSITIONAL)]
        for p in rest:
            if p.name not in known and p.default is Parameter.empty:
                raise self.fault(
                    f"asks for '{p.name}'. It can have {', '.join(self.offered)}, "
                    "and whatever you put in train.method_args."
                )
        self.names = known if takes_all else [p.name for p in rest]
        self._arguments = train.method_args

    def fault(self, text: str) -> InputError:
        return InputError(f"train.{self.setting}: {self._reference} {without_key(text)}")

    def _call(self, *leading: Tensor, **offered: Any) -> Any:
        named = {k: _copy(v) for k, v in (offered | self._arguments).items() if k in self.names}
        try:
            return self._function(*map(_copy, leading), **named)
        except (MemoryError, torch.OutOfMemoryError):
            raise
        except (Exception, SystemExit) as error:
            name = Path(file_of(self._reference)).name
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f" on line {f.lineno}" for f in frames if Path(f.filename).name == name]
            where = "".join(lines[-1:])
            raise self.fault(f"failed{where}: {type(error).__name__}: {error}") from error

    def _shaped(self, result: Any, like: Tensor, meaning: str) -> Tensor:
        if not isinstance(result, Tensor) or result.shape != like.shape:
            found = list(result.shape) if isinstance(result, Tensor) else type(result).__name__
            raise self.fault(
                f"must return a tensor with {meaning}, shaped {list(like.shape)} here, not {found}."
            )
        return result

    def _require_repeatable(self, result: Callable[[], Tensor]) -> None:
        if not result().equal(result()):
            raise self.fault(
                "gives two results for one input. It may keep no state and draw no unseeded "
                "random numbers, or ranks and resumed runs would disagree."
            )


class OwnEstimator(_Function):
    """A user's advantage function. It sees all of a step's groups from one data set at once."""

    setting, leading = "advantage", ("rewards",)
    offered = ("correct", "lengths", "mean_logp", "reward_range", "step")

    def __call__(self, rewards: Tensor, **offered: Any) -> Tensor:
        result = self._call(rewards, **offered)
        advantages = self._shaped(result, rewards, "an advantage a rollout").detach().to(rewards)
        if len(broken := rewards[~advantages.isfinite().all(-1)]):
            raise self.fault(f"gives NaN or infinity for the rewards {broken[0].tolist()}.")
        return advantages

    def check(self, group_size: int, reward_range: Range) -> None:
        """Tries the function on groups with no, one and only correct rollouts."""
        place = torch.arange(group_size).repeat(3, 1)
        correct = place < torch.tensor([[0], [1], [group_size]])
        rewards = torch.tensor(reward_range, dtype=torch.float64)[correct.long()]
        given = (correct, place + 1, -1 / (place.double() + 1), reward_range, 1)
        offered = dict(zip(self.offered, given, strict=True))
        self._require_repeatable(lambda: self(rewards, **offered))


class OwnSurrogate(_Function):
    """A user's objective. It sees one response at a time, so that batching cannot matter."""

    setting, leading = "surrogate", ("logp", "old_logp", "advantages")
    offered = ("clip_low", "clip_high")

    def __call__(
        self,
        logp: Tensor,
        old_logp: Tensor,
        advantages: Tensor,
        clip_low: float,
        clip_high: float,
        sizes: list[int],
    ) -> Surrogate:
        values, clipped = [], []
        for one in zip(*(x.split(sizes) for x in (logp, old_logp, advantages)), strict=True):
            result = self._call(*one, clip_low=clip_low, clip_high=clip_high)
            pair = isinstance(result, tuple) and len(result) == 2
            value, held = result if pair else (result, torch.zeros_like(one[0]))
            values.append(self._shaped(value, one[0], "a value a token"))
            clipped.append(self._shaped(held, one[0], "a clipped flag a token").bool())
        # A pass needs a gradient even if the function gave constants for all its responses.
        return Surrogate(torch.cat(values) + 0 * logp, torch.cat(clipped))

    def check(self, clip_range: Range) -> None:
        """Tries the function on responses of one and three tokens, at ratios of 1 and others."""
        sizes, advantages = [1, 3] * 3, torch.tensor([1.0, -1.0, 0.0]).repeat_interleave(4)
        start = torch.tensor([-1.0, -0.5, -1.0, -2.0] * 3)

        def gradient(log_ratio: float = 0.0) -> Tensor:
            logp = start.clone().requires_grad_()
            value = self(logp, start - log_ratio, advantages, *clip_range, sizes).value
            try:
                (found,) = torch.autograd.grad(value.sum(), logp)
            except RuntimeError as error:
                raise self.fault(f"cannot be differentiated: {error}") from error
            if not (value + found).isfinite().all():
                raise self.fault(
                    "gives NaN or infinity, or such a gradient. It must cope with a ratio of 1, "
                    "an advantage of 0 and a response of one token."
                )
            return found

        self._require_repeatable(gradient)
        if not torch.cat([gradient(log_ratio) for log_ratio in (0.0, 0.4, -0.4)]).any():
            raise self.fault("has no gradient with respect to logp.")
        good, bad, _ = gradient().view(3, -1).sum(1)
        if good < bad:
            raise self.fault("looks like a loss. Return the objective, which training maximises.")


class OwnMethod(NamedTuple):
    estimator: OwnEstimator | None = None
    surrogate: OwnSurrogate | None = None


def load_own_method(spec: TrainSpec, root: Path) -> OwnMethod:
    """Loads a run's own functions, and tries each on a small tensor."""
    train, estimator, surrogate = spec.train, None, None
    if reference := train.own_functions.get("advantage"):
        estimator = OwnEstimator(reference, train, root)
        for data in spec.training_sets.values():
            wrong, correct = (data.judging or GraderSettings()).reward_range
            estimator.check(train.group_size, (wrong, correct))
    if reference := train.own_functions.get("surrogate"):
        surrogate = OwnSurrogate(reference, train, root)
        surrogate.check(train.clip_range)
    taken = [name for function in (estimator, surrogate) if function for name in function.names]
    for name in train.method_args:
        if name not in taken:
            functions = " or ".join(train.own_functions.values())
            hint = suggest(name, taken)
            raise InputError(f"train.method_args: '{name}' is no argument of {functions}. {hint}")
    return OwnMethod(estimator, surrogate)


def _copy(value: Any) -> Any:
    return value.clone() if isinstance(value, Tensor) else value
