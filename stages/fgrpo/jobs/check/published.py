"""Facts about the presets' models and data sets, for estimates made before any download."""

from fgrpo.config.catalogue import CATALOGUE
from fgrpo.config.data import ProblemSettings
from fgrpo.model.shape import Shape

SHAPES = {
    "Qwen/Qwen2.5-7B": Shape(28, 3584, 18_944, 28, 4, 128, 152_064, False, 131_072),
    "Qwen/Qwen2.5-1.5B": Shape(28, 1536, 8960, 12, 2, 128, 151_936, True, 131_072),
    "Qwen/Qwen3-4B-Base": Shape(36, 2560, 9728, 32, 8, 128, 151_936, True, 32_768),
    "meta-llama/Llama-3.2-3B-Instruct": Shape(28, 3072, 8192, 24, 8, 128, 128_256, True, 131_072),
    "HuggingFaceTB/SmolLM2-135M": Shape(30, 576, 1536, 9, 3, 64, 49_152, True, 8192),
    "HuggingFaceTB/SmolLM2-135M-Instruct": Shape(30, 576, 1536, 9, 3, 64, 49_152, True, 8192),
}
GATED = ("meta-llama/", "Idavidrein/gpqa")
"""Hub ids that begin so."""
_PROBLEMS = {
    "deepscaler": 39_202,  # what the paper kept
    "math500": 500,
    "aime24": 30,
    "aime25": 30,
    "amc23": 40,
    "minerva": 272,
    "olympiadbench": 674,
    "gpqa_diamond": 198,
    "ifeval": 541,
    "synlogic": 270,  # a guess: ten for each family of the easy subset
    "gsm8k": 1319,
}


def problem_count(origin: ProblemSettings) -> int | None:
    """With only a `limit` to go by, that is taken for the count."""
    for name, count in _PROBLEMS.items():
        if all(getattr(origin, k) == CATALOGUE[name].get(k) for k in ("source", "subset", "split")):
            return min(max(1, count - origin.skip), origin.limit or count)
    return origin.limit
