"""The `train` and `select` sections. The defaults are the paper's recipe."""

import re
from fractions import Fraction
from typing import TYPE_CHECKING, Annotated, Literal, Self, TypeAlias

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from fgrpo.config.base import Count, Distinct, NonNegative, Positive, PositiveInt, Settings
from fgrpo.config.grading import Function
from fgrpo.config.names import Name, check_name
from fgrpo.config.rollout import Sampling, TokenLimit
from fgrpo.errors import suggest
from fgrpo.objective.methods import ESTIMATOR_NAMES, METHODS, further_arguments
from fgrpo.user_code import checked_reference

Decay = Annotated[float, Field(ge=0, lt=1)]
LoraRank = Annotated[int, Field(ge=1, le=8192)]
Schedule = Literal["constant", "linear", "cosine"]
if TYPE_CHECKING:
    MethodName: TypeAlias = str
else:
    MethodName = Literal[*METHODS]

DEFAULT_STEPS = 100
MAX_ROLLOUTS_A_STEP = 10_000_000
_FINEST_SHARE = 1_000_000


def _run_or_checkpoint(name: str) -> str:
    if not re.fullmatch(r"\w+(:[1-9][0-9]{0,8})?", name):
        raise ValueError(f"must name a run or a checkpoint, as in grpo or grpo:200, not {name!r}")
    return name


def _checked_estimator(name: str) -> str:
    if ":" in name or name.endswith(".py"):
        return checked_reference(name)
    if name not in ESTIMATOR_NAMES.values():
        hint = suggest(name, sorted(ESTIMATOR_NAMES.values()))
        raise ValueError(f"'{name}' is neither an estimator nor my_file.py:function. {hint}")
    return name


def _checked_models(given: object) -> object:
    names = given if isinstance(given, list) else [given]
    if not names or not all(isinstance(name, str) for name in names):
        raise ValueError(f"should be a model's name, or a list of names, not {given!r}")
    if len({check_name(str(name)) for name in names}) < len(names):
        raise ValueError("a model is listed twice, but each seed needs its own")
    return given


def _checked_data(given: object) -> object:
    weights = {given: 1} if isinstance(given, str) else given
    if not weights or not isinstance(weights, dict):
        raise ValueError(
            "should be a data set's name, or names with weights as in {math: 3, puzzles: 1}, "
            f"not {given!r}"
        )
    for name, weight in weights.items():
        check_name(str(name))
        if type(weight) not in (int, float) or not 0 < weight < 1e100:
            advice = " To leave a data set out, delete its entry." * (weight == 0)
            raise ValueError(f"{name}'s weight must be a number above 0, not {weight!r}.{advice}")
    if min(weights.values()) * _FINEST_SHARE < sum(weights.values()):
        raise ValueError(f"each weight must be at least 1/{_FINEST_SHARE:,} of their sum")
    return given


class Train(Settings):
    model: Annotated[str | list[str], BeforeValidator(_checked_models)]
    """The start model, a name under `models`. With a list, seed 0 starts from the first, seed 1
    from the second and so on, and runs are compared start model by start model."""
    data: Annotated[str | dict[str, float], BeforeValidator(_checked_data)]
    """The problems to train on: a name under `data`, or a mixture as `{math: 3, puzzles: 1}`, in
    which the weights share out each step's prompts."""
    start_from: Annotated[str, AfterValidator(_run_or_checkpoint)] | None = None
    """Start from the weights of a run listed earlier, as `grpo` (its last step) or `grpo:200`.
    Each seed takes that run's same seed, and a new optimiser."""
    method: MethodName = "grpo"
    """Sets the estimator, the surrogate, the clip range and the aggregation."""
    gamma: NonNegative = 0.0
    """The exponent of the focal weight; 0 turns it off."""
    advantage: Annotated[str, AfterValidator(_checked_estimator)] | None = None
    """In place of the method's estimator: another method's, such as `rloo`, or your own as
    `file.py:function`."""
    surrogate: Function | None = None
    """In place of the method's objective for a token, your own as `file.py:function`."""
    method_args: dict[str, bool | int | float | str] = Field(default_factory=dict)
    """Values that your own `advantage` and `surrogate` are given by name, as in `{beta: 0.5}`."""
    clip_low: Annotated[float, Field(ge=0, le=1)] | None = None
    """The ratio is clipped below at 1 - clip_low. By default the method's."""
    clip_high: NonNegative | None = None
    """The ratio is clipped above at 1 + clip_high. By default the method's."""
    dual_clip: Annotated[float, Field(gt=1)] | None = None
    """Where the advantage A is negative, a token's objective is at least this times A."""
    aggregation: Literal["token_mean", "sequence_mean"] | None = None
    """Whether every token or every response weighs the same. By default the method's."""
    entropy_bonus: NonNegative = 0.0
    """Adds each token's entropy, times this, to the objective."""
    kl_penalty: NonNegative = 0.0
    """Subtracts each token's KL from the start model (k3), times this."""
    ds_positive: NonNegative = 0.0
    """DS-GRPO: a correct response's advantage loses this times its mean log-probability."""
    ds_negative: NonNegative = 0.0
    """DS-GRPO: a wrong response's advantage gains this times its mean log-probability."""
    pass_k: PositiveInt | None = None
    """The k that `passk` and `pkpo` train for, at most `group_size`. By default half of that."""
    positive_weight: NonNegative = 0.1
    """For `w_reinforce`, a correct response's advantage. A wrong one's is -1."""
    rank_penalty: Annotated[float, Field(ge=0, le=1)] = 0.25
    """For `unlikeliness`, the share of its reward that a response loses as its rank rises."""
    dynamic_sampling: PositiveInt | None = None
    """Replace groups whose rewards are all equal, with up to this many more batches a step."""
    importance_cap: Annotated[float, Field(ge=1)] | None = None
    """Weights each token by the trainer's probability over the sampler's, capped at this."""
    steps: Count | None = None
    """How many batches of prompts to train on; 100 unless `epochs` is set. `steps` wins over
    `epochs`, unless a run sets `epochs` and only inherits `steps`."""
    epochs: Annotated[int, Field(ge=1, le=100_000)] | None = None
    """Passes over the data, in place of `steps`. In a mixture, an epoch has as many prompts as the
    data sets hold together."""
    prompts: Count = 256
    """Prompts in each step."""
    group_size: Annotated[int, Field(ge=2, le=1_000_000)] = 8
    """Responses sampled for each prompt."""
    mini_batch_prompts: PositiveInt = 64
    """Prompts in each optimiser update."""
    temperature: Positive = 1.0
    """Used in sampling and in the loss alike. Training has no top-p or top-k."""
    max_new_tokens: TokenLimit = 8192
    """The longest response. With the longest prompt, it must fit the model's context."""
    cut_off: Literal["wrong", "mask", "grade"] = "wrong"
    """A cut-off response counts as `wrong`. `mask` also does not train on it. `grade` grades it."""
    lr: Positive = 1e-6
    """The learning rate after the warm-up."""
    match_gamma: NonNegative = 0.0
    """Lowers lr by as much as the focal weight with this exponent shrinks the update."""
    warmup_steps: Annotated[int, Field(ge=0)] = 15
    """The learning rate rises linearly over these steps."""
    lr_schedule: Schedule = "constant"
    """After the warm-up, the learning rate stays, or falls towards 0 at the end of the run. If it
    falls, changing the run's length trains it again from the start."""
    beta1: Decay = 0.9
    """The decay of AdamW's first moment."""
    beta2: Decay = 0.999
    """The decay of AdamW's second moment."""
    weight_decay: NonNegative = 0.01
    """AdamW's weight decay."""
    max_grad_norm: Positive = 1.0
    """The gradient is clipped to this norm."""
    lora_rank: LoraRank | None = None
    """Train LoRA adapters of this rank, and not the weights themselves."""
    lora_alpha: Positive = 32.0
    """The adapters are scaled by this over `lora_rank`."""
    checkpoint_steps: PositiveInt | None = None
    """Steps between checkpoints; by default an epoch. The last step always gives one."""
    keep_checkpoints: PositiveInt | None = 3
    """How many of the latest are kept; `null` keeps all. A run also keeps every checkpoint that
    `select` may choose."""
    checkpoint_dtype: Literal["float32", "bfloat16"] = "float32"
    """`bfloat16` halves the checkpoints. Training and its resume state stay in float32."""
    keep_optimizer: bool = True
    """Keep a finished run's float32 weights and optimiser state, 12 bytes a parameter. Without
    them, raising `steps` trains again from the start."""
    eval_data: Annotated[list[Name], Distinct] = Field(default_factory=list)
    """Data sets whose pass@1 is logged during training."""
    eval_steps: PositiveInt = 25
    """Steps between those evaluations."""
    eval_samples: Count = 64
    """Samples a problem in those evaluations."""

    @property
    def models(self) -> list[str]:
        return self.model if isinstance(self.model, list) else [self.model]

    def model_of(self, seed: int) -> str:
        return self.model[seed] if isinstance(self.model, list) else self.model

    @property
    def shares(self) -> dict[str, Fraction]:
        """Each data set's share of the prompts, sorted by name."""
        if isinstance(weights := self.data, str):
            return {weights: Fraction(1)}
        total = sum(map(Fraction, weights.values()))
        # Rounding makes {a: 0.7, b: 0.1} the same as {a: 7, b: 1}.
        near = {
            n: (Fraction(w) / total).limit_denominator(_FINEST_SHARE) for n, w in weights.items()
        }
        return {name: near[name] / sum(near.values()) for name in sorted(near)}

    @property
    def estimator(self) -> str:
        return self.advantage or ESTIMATOR_NAMES[METHODS[self.method].estimator]

    @property
    def own_functions(self) -> dict[str, str]:
        """The user's, by setting."""
        named = {"advantage": self.advantage, "surrogate": self.surrogate}
        return {setting: name for setting, name in named.items() if name and name not in METHODS}

    @property
    def estimator_arguments(self) -> list[str]:
        """The keyword arguments of a built-in advantage estimator."""
        method = METHODS.get(self.estimator)
        return further_arguments(method.estimator, 1) if method else []

    @property
    def clip_range(self) -> tuple[float, float]:
        low, high = METHODS[self.method].clip
        return (
            low if self.clip_low is None else self.clip_low,
            high if self.clip_high is None else self.clip_high,
        )

    @property
    def sampling(self) -> Sampling:
        return Sampling(temperature=self.temperature, max_new_tokens=self.max_new_tokens)

    def resolved(self) -> "Train":
        """These settings with implied values written out, so that equal training is equal."""
        low, high = self.clip_range
        shares = {name: float(share) for name, share in self.shares.items()}
        implied: dict[str, object] = {
            "data": shares if len(shares) > 1 else next(iter(shares)),
            "advantage": self.estimator,
            "clip_low": low,
            "clip_high": high,
            "aggregation": self.aggregation or METHODS[self.method].aggregation,
            "mini_batch_prompts": min(self.mini_batch_prompts, self.prompts),
        }
        # Runs share the `train` section, so it may hold settings of other runs' estimators.
        given = {"pass_k": self.pass_k or self.group_size // 2}
        given |= self.model_dump(include={"positive_weight", "rank_penalty"})
        implied |= {
            name: value if name in self.estimator_arguments else Train.model_fields[name].default
            for name, value in given.items()
        }
        if self.steps or not self.epochs:
            implied |= {"steps": self.steps or DEFAULT_STEPS, "epochs": None}
        return self.model_copy(update=implied)

    def effective(self) -> "Train":
        """These settings with defaults in place of those that have no effect."""
        unused = [] if self.lora_rank else ["lora_alpha"]
        unused += [] if self.eval_data else ["eval_steps", "eval_samples"]
        return self.resolved().with_defaults(*unused)

    @property
    def reads_correctness(self) -> bool:
        """Whether an update depends on which responses are correct, beyond their rewards."""
        asked = "correct" in self.estimator_arguments or "advantage" in self.own_functions
        return asked or bool(self.ds_positive or self.ds_negative)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.prompts * self.group_size > MAX_ROLLOUTS_A_STEP:
            raise ValueError(f"prompts × group_size is over the limit of {MAX_ROLLOUTS_A_STEP:,}")
        if self.dual_clip and not METHODS[self.method].takes_dual_clip:
            raise ValueError(
                f"dual_clip does not apply to {self.method}, whose weight clip_high caps"
            )
        if self.dual_clip and self.surrogate:
            raise ValueError("dual_clip does not apply to your own surrogate; clip in the function")
        if self.method_args and not self.own_functions:
            raise ValueError(
                "method_args is for your own advantage or surrogate; put it beside one of them"
            )
        if "pass_k" in self.estimator_arguments and (self.pass_k or 1) > self.group_size:
            raise ValueError(f"pass_k is {self.pass_k}, but group_size is only {self.group_size}")
        return self


class Select(Settings):
    """Which of a run's checkpoints is evaluated: by default the last."""

    best_on: dict[Name, Count] = Field(default_factory=dict)
    """As `{aime24: 32}`: data sets, and samples for each problem. The best mean pass@1 wins, or the
    earliest on a tie. Use a validation split: choosing on a benchmark inflates its score."""
    not_after: dict[Name, Name] = Field(default_factory=dict)
    """With `{fgrpo: grpo}`, fgrpo's selected step is no later than grpo's, seed by seed."""
