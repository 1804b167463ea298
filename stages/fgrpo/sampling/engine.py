"""A sampler, with the codec between its tokens and text."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from fgrpo.errors import InputError
from fgrpo.formats.problems import Prompt
from fgrpo.model.codec import Codec
from fgrpo.model.sequences import Tokens
from fgrpo.progress import Reporter
from fgrpo.sampling.sampler import Sampler, SampleRequest, Samples
from fgrpo.sampling.stopping import StopStrings
from fgrpo.seeds import Seeds


@dataclass(frozen=True)
class Engine:
    codec: Codec
    sampler: Sampler
    report: Reporter
    owned: bool = True
    """False where it outlasts this job."""
    _stops: dict[tuple[str, ...], StopStrings] = field(default_factory=dict)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.owned:
            self.sampler.close()

    def texts(self, samples: Samples) -> list[str]:
        return samples.texts or self.codec.decode(samples.tokens)

    def encode_prompts(self, problems: Sequence[Prompt], max_new_tokens: int) -> list[Tokens]:
        """Refuses at once a prompt that leaves no room for the response."""
        prompts = self.codec.encode_prompts(problems)
        limit = self.codec.context_length
        problem, prompt = max(zip(problems, prompts, strict=True), key=lambda pair: len(pair[1]))
        if limit is not None and len(prompt) + max_new_tokens > limit:
            raise InputError(
                f"Problem {problem.problem_id} has {len(prompt)} tokens; with max_new_tokens = "
                f"{max_new_tokens} that exceeds the model's context of {limit}."
                f"{self.codec.why_no_longer} Lower max_new_tokens, or set the data's "
                "max_prompt_tokens."
            )
        for warning in self.codec.warnings(problems):
            self.report.note(f"Warning: {warning}")
        return prompts

    def request(self, problem: Prompt, prompt: Tokens, seeds: Seeds) -> SampleRequest:
        """`prompt` is the problem's, from `encode_prompts`."""
        if problem.stop and problem.stop not in self._stops:
            self._stops[problem.stop] = StopStrings(self.codec, problem.stop)
        return SampleRequest(prompt, seeds, self._stops.get(problem.stop))
