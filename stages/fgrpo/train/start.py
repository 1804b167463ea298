"""The start stage: the model that runs begin from, and that `base` names."""

from fgrpo.files import write_text
from fgrpo.jobs.specs import StartSpec
from fgrpo.jobs.specs.job import Details, Job
from fgrpo.model.source import add_template, point_to_folder, point_to_hub


def run(spec: StartSpec, job: Job) -> Details:
    model, weights = spec.model, job.output("weights")
    if model.warm_start:
        from fgrpo.train.warm_start import warm_start  # the other two routes need no torch

        return warm_start(model.warm_start, job)
    assert model.source
    if model.source in spec.sources:
        point_to_folder(weights, model.source, spec.sources[model.source])
    else:
        point_to_hub(weights, model.source, model.revision)
    add_template(weights, model, job.root)
    if spec.turn_end:  # so that every job that reads these weights finds them changed
        write_text(weights / "turn_end", "Responses stop at the chat template's end of turn.\n")
    return {}
