"""Where a workspace keeps things, relative to its root. dvc.yaml names the same paths."""

import zlib
from pathlib import Path

PRESETS = Path(__file__).parent / "presets"
PARAMS = "params.yaml"
SPECS = "artifacts/specs"
INPUTS = "artifacts/inputs"
RUNTIME = f"{SPECS}/runtime.json"
WORK = ".work"
MADE = ("artifacts", "data/prepared")
CHECKSUMS = f"{WORK}/checksums"
COMMAND = f"{WORK}/bin/fgrpo"
UPGRADE = "artifacts/upgrade.json"
RECORD, DONE = "record.json", "manifest.json"
"""In a job's work folder: its manifest as it starts, and once it has finished."""
READS = "reads"
"""In a job's work folder: the logs of what users' code has read."""
TRAINED = "trained"
"""In a run's scratch folder: every checkpoint is in place, with no optimiser state at the last."""
KEPT = "kept-"
"""Begins the name of a work folder that holds a result which was set aside."""
LIVE = "live.json"
LAUNCH = f"{WORK}/launch.json"
OPTIONAL_FOLDERS = (
    f"{SPECS}/drift",
    "artifacts/manifests/drift",
    "artifacts/manifests/rare",
    "artifacts/manifests/validate",
)
"""Stages depend on these, and DVC needs them to exist even where no job fills them."""
RUN_FOLDERS = (
    *(
        f"{folder}/{stage}"
        for folder in (SPECS, "artifacts/manifests")
        for stage in ("train", "select")
    ),
    "artifacts/steps",
)
"""The same, in a workspace with no runs."""


def preset_names() -> list[str]:
    return sorted(path.parent.name for path in PRESETS.glob(f"*/{PARAMS}"))


def spec(stage: str, key: str) -> str:
    return f"{SPECS}/{stage}/{key}.json"


def work(stage: str, key: str) -> str:
    return f"{WORK}/{stage}/{key}"


def log(job: str) -> str:
    return f"{WORK}/logs/{job}.log"


def usage(job: str) -> str:
    return f"{WORK}/usage/{job}.json"


def inputs(stage: str, key: str) -> str:
    return f"{INPUTS}/{stage}/{key}.json"


def manifest(stage: str, key: str) -> str:
    return f"artifacts/manifests/{stage}/{key}.json"


def metrics(stage: str, key: str) -> str:
    return f"artifacts/metrics/{stage}/{key}.json"


def problems(data: str) -> str:
    return f"data/prepared/{data}"


def problem_files(data: str) -> dict[str, str]:
    # It loads polars, which comparing files does without.
    from fgrpo.formats.problems import GOLDS, PROMPTS

    return {"prompts": f"{problems(data)}/{PROMPTS}", "golds": f"{problems(data)}/{GOLDS}"}


def demonstrations(data: str, column: str) -> str:
    """A column's name may hold any character, so a number stands for it."""
    suffix = f"-{zlib.crc32(column.encode()):08x}" if column else ""
    return f"{problems(data)}/demonstrations{suffix}.jsonl"


def weights(policy: str) -> str:
    return f"artifacts/weights/{policy}"


def checkpoints(policy: str) -> str:
    return f"artifacts/checkpoints/{policy}"


def checkpoint(step: int) -> str:
    """The name of a step's folder among a run's checkpoints."""
    return f"step-{step:06}"


def by_step(folder: Path) -> dict[int, Path]:
    return dict(sorted((int(p.name.removeprefix("step-")), p) for p in folder.glob("step-*")))


def scores(key: str) -> str:
    return f"artifacts/scores/{key}.json"


def rare(key: str) -> str:
    return f"artifacts/rare/{key}"


def simulation(name: str) -> str:
    return f"artifacts/simulations/{name}"


def run(policy: str) -> str:
    return f"artifacts/runs/{policy}"


def steps(policy: str) -> str:
    return f"artifacts/steps/{policy}.csv"


def tensorboard(policy: str) -> str:
    return f"tensorboard/{policy}"


def rollouts(key: str) -> str:
    return f"artifacts/rollouts/{key}"


def evaluation(key: str) -> str:
    return f"artifacts/evals/{key}"


OVERLAP = "artifacts/overlap"
COMPARISON = "artifacts/compare"
