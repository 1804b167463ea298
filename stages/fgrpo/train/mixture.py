"""A step's groups from all of a run's data sets. Each is sampled and rewarded as if alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from statistics import fmean

from fgrpo.config.train import Train
from fgrpo.objective.advantages import success_rate
from fgrpo.seeds import derive_seed
from fgrpo.train.collect import Batch, collect
from fgrpo.train.graded_sampler import GradedSampler
from fgrpo.train.own_method import OwnEstimator
from fgrpo.train.schedule import prompts_taken
from fgrpo.train.update import StepGroups


@dataclass(frozen=True)
class MixedBatch:
    batches: dict[str, Batch]
    """By data set, for those that have a prompt in this step. A run's only one has no name."""

    @property
    def tokens(self) -> int:
        return sum(batch.tokens for batch in self.batches.values())

    def groups(self, own: OwnEstimator | None = None) -> StepGroups:
        """Each data set's groups are spread evenly, so that every mini-batch is a mixture too."""
        spread = []
        for groups, totals in (batch.groups(own) for batch in self.batches.values()):
            pairs = enumerate(zip(groups, totals or (), strict=True))
            spread += [((i + 0.5) / len(groups), *pair) for i, pair in pairs]
        spread.sort(key=lambda entry: entry[0])
        return StepGroups([group for _, group, _ in spread], [total for *_, total in spread])

    def metrics(self) -> dict[str, float]:
        """Counts are summed. The other metrics are means over the data sets that have them."""
        if alone := self.batches.get(""):
            return alone.metrics()
        parts = [(batch, batch.metrics()) for batch in self.batches.values()]
        joined: dict[str, float] = {}
        for name in dict.fromkeys(name for _, own in parts for name in own):
            values = [own[name] for _, own in parts if name in own]
            sizes = [b.tokens if name == "entropy" else len(b.texts) for b, m in parts if name in m]
            joined[name] = sum(values) if isinstance(values[0], int) else fmean(values, sizes)
        return joined | {
            f"success/{data}": success_rate(batch.rewards, *batch.reward_range).mean().item()
            for data, batch in self.batches.items()
        }


class Mixture:
    def __init__(self, samplers: Mapping[str, GradedSampler], train: Train, seed: int) -> None:
        """`samplers` are in the order of `train.shares`."""
        self.samplers, self._train, self._seed = samplers, train, seed
        self._schedule = prompts_taken(list(train.shares.values()), train.prompts)
        self._taken: list[list[int]] = []

    def collect(self, step: int) -> MixedBatch:
        while len(self._taken) <= step:
            self._taken.append(next(self._schedule))
        batches, spans = {}, map(range, self._taken[step - 1], self._taken[step])
        for (data, graded), places in zip(self.samplers.items(), spans, strict=True):
            if places:
                seed = derive_seed("mixture", self._seed, data) if data else self._seed
                train = self._train.model_copy(update={"prompts": len(places)})
                batches[data] = collect(graded, train, seed, step, places)
        return MixedBatch(batches)
