"""F-GRPO training and pass@k statistics. The names below are the public Python API."""

from importlib import import_module
from typing import TYPE_CHECKING

from fgrpo.objective.focal import focal_weight
from fgrpo.stats.passk import pass_at_k

__all__ = [
    "Comparison",
    "compare_runs",
    "evaluate_model",
    "focal_weight",
    "grade",
    "load_counts",
    "load_metrics",
    "load_samples",
    "pass_at_k",
    "run",
    "run_python",
]

if TYPE_CHECKING:
    from fgrpo.api.commands import evaluate_model, grade, run
    from fgrpo.api.results import Comparison, compare_runs, load_counts, load_metrics, load_samples
    from fgrpo.tasks.code.running import run_python
else:

    def __getattr__(name: str) -> object:
        """The rest need polars and pydantic, so they load on first use."""
        if name not in __all__:
            raise AttributeError(f"module 'fgrpo' has no attribute '{name}'")
        homes = dict.fromkeys(("evaluate_model", "grade", "run"), "api.commands")
        homes["run_python"] = "tasks.code.running"
        return getattr(import_module(f"fgrpo.{homes.get(name, 'api.results')}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
