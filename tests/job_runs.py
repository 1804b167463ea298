"""Running jobs in this process, without DVC."""

import json

import polars as pl
import torch
from safetensors.torch import load_file

from commands import TINY_MAZE, edit
from fgrpo.files import remove
from fgrpo.jobs.run.execute import execute
from fgrpo.jobs.specs import read_spec
from fgrpo.jobs.store.keys import write_inputs, write_key
from fgrpo.jobs.store.locks import sweep
from fgrpo.jobs.workspace import Workspace
from fgrpo.layout import PRESETS
from tiny_models import Notes


class At(Notes):
    """Acts once the job has got this far."""

    def __init__(self, done, action):
        super().__init__()
        self.done, self.action = done, action

    def progress(self, done, total, figures):
        if done == self.done:
            self.action()


class Counted(Notes):
    """Counts the steps or samples that a job does itself."""

    first = last = 0
    begun = False

    def progress(self, done, total, figures):
        self.first, self.last, self.begun = self.first if self.begun else done, done, True

    @property
    def worked(self):
        return self.last - self.first


def interrupt():
    raise KeyboardInterrupt


def run(folder, spec, report=None, forced=False):
    report = report or Notes()
    execute(folder / spec, folder, Workspace(folder).params().runtime, report, forced)
    return report.notes


def planned(folder, name, settings=None):
    """Saves the settings, and writes the spec of a job such as `train@grpo-0`."""
    edit(folder, settings or {})
    plan = Workspace(folder).plan()
    write_key(job := plan.job(*name.split("@")), plan.store)
    return job.path


def is_done(folder, name):
    plan = Workspace(folder).plan()
    return not plan.store.why_stale(plan.job(*name.split("@")))


def do(folder, name, settings=None, report=None):
    return run(folder, planned(folder, name, settings), report)


def worked(folder, name, settings):
    """The steps that the job trains, or the samples that it draws, once DVC has cleared its way."""
    spec = read_spec(folder / planned(folder, name, settings))
    if spec.indirect:
        write_inputs(spec, Workspace(folder).plan().store)
    for path in (spec.manifest, *spec.outputs.values()):
        remove(folder / path)
    run(folder, spec.path, report := Counted())
    sweep(folder, lambda manifest: True)
    return report.worked


def make_start(folder):
    """A small maze workspace, up to a start model that solves some mazes."""
    (folder / "dvc.yaml").touch()
    (folder / "params.yaml").write_text((PRESETS / "maze/params.yaml").read_text())
    settings = {"models.tiny.warm_start.steps": 100, "train.lr": 1e-4, "train.warmup_steps": 0}
    edit(folder, TINY_MAZE | settings)
    for name in ("prepare@maze_train", "prepare@maze_test", "start@tiny"):
        do(folder, name)
    return folder


def outputs(folder, spec):
    paths = [folder / path for path in read_spec(folder / spec).outputs.values()]
    files = [file for path in paths for file in (path, *path.rglob("*")) if file.is_file()]
    return {file.relative_to(folder): file.read_bytes() for file in files}


def details(folder, name):
    path = folder / f"artifacts/manifests/{name.replace('@', '/')}.json"
    return json.loads(path.read_text())["details"]


def steps(folder, policy="fgrpo-0"):
    return pl.read_csv((folder / f"artifacts/steps/{policy}.csv").read_bytes())


def last_checkpoint(folder, policy="fgrpo-0"):
    return max((folder / "artifacts/checkpoints" / policy).iterdir())


def flat_weights(checkpoint):
    tensors = load_file(checkpoint / "model.safetensors")
    return torch.cat([tensors[name].flatten() for name in sorted(tensors)])


def assert_same_training(one, other):
    """The same rollouts, and weights that moved far and ended within 1e-5 of each other."""
    sampled = ["reward", "response_length", "active_groups"]
    assert steps(one).select(sampled).equals(steps(other).select(sampled))
    norms = [steps(folder)["grad_norm"].to_torch() for folder in (one, other)]
    torch.testing.assert_close(*norms, rtol=1e-4, atol=0)
    ours, theirs = (flat_weights(last_checkpoint(folder)) for folder in (one, other))
    assert (ours - flat_weights(one / "artifacts/weights/base-tiny")).abs().max() > 2e-4
    assert (ours - theirs).abs().max() < 1e-5


def bring_up_to_date(folder, report=None):
    """What `dvc repro` does, less its run cache. Gives each job that ran with what it said."""
    plan, ran = Workspace(folder).plan(), {}
    for job in plan.jobs[:-1]:
        write_key(job, plan.store)
    for job in plan.jobs[:-1]:
        plan.look_again()
        if plan.store.why_stale(job):
            for path in (job.manifest, *job.outputs.values()):
                remove(folder / path)
            ran[job.name] = run(folder, job.path, report)
            sweep(folder, lambda manifest: True)
    return ran
