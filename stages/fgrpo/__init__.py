"""F-GRPO training and pass@k statistics. The names below are the public Python API."""

from importlib import import_module
from typing import TYPE_CHECKING

from fgrpo.objective.focal import focal_weight
from fgrpo.stats.passk import pass_at_k

__all__ = [
    "Comparison",
    "compare_runs",
    "focal_weight",
    "load_counts",
    "load_metrics",
    "load_samples",
    "pass_at_k",
    "run_python",
]

if TYPE_CHECKING:
    from fgrpo.api import Comparison, compare_runs, load_counts, load_metrics, load_samples
    from fgrpo.tasks.code.running import run_python
else:

    def __getattr__(name: str) -> object:
        """The rest need polars and pydantic, so they load on first use."""
        if name not in __all__:
            raise AttributeError(f"module 'fgrpo' has no attribute '{name}'")
        home = "fgrpo.tasks.code.running" if name == "run_python" else "fgrpo.api"
        return getattr(import_module(home), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
