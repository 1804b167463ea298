"""The start stage: the model that runs begin from, and that `base` names."""

import json
from pathlib import Path

from fgrpo.files import write_text
from fgrpo.jobs.specs import StartSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.source import POINTER, add_template, locate, point_to_folder, point_to_hub


def run(spec: StartSpec, job: Job) -> Details:
    model, weights = spec.model, job.output("weights")
    if spec.served:
        write_text(weights / "served", f"{model.source} is on a chat server, with no files here.\n")
        return {}
    if not model.warm_start:
        _point_to_source(spec, weights, job.root)
        if spec.turn_end:  # so that every job that reads these weights finds them changed
            write_text(weights / "turn_end", "Responses stop at the chat template's end of turn.\n")
        return {}
    from fgrpo.train.warm_start import warm_start  # a pointer needs no torch

    if not model.source:
        return warm_start(model.warm_start, None, job)
    pointer = job.scratch / "source"
    job.ranks.once(lambda: _point_to_source(spec, pointer, job.root))
    details = warm_start(model.warm_start, locate(pointer, job.root), job)
    return details | {"commit": json.loads((pointer / POINTER).read_bytes()).get("commit")}


def _point_to_source(spec: StartSpec, folder: Path, root: Path) -> None:
    source = spec.model.source
    assert source
    if source in spec.sources:
        point_to_folder(folder, source, spec.sources[source])
    elif not (folder / POINTER).exists():  # a job that resumes keeps its commit
        point_to_hub(folder, source, spec.model.revision)
    add_template(folder, spec.model, root)
