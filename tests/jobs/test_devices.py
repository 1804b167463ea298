"""Who gets which cores and GPUs, on made-up machines."""

import random

import psutil
import pytest

from commands import ROOT
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.scheduler.devices import Devices
from fgrpo.jobs.scheduler.local import LocalPool
from fgrpo.jobs.scheduler.loop import predecessors, urgency
from fgrpo.jobs.workspace import Workspace

GPUS = ["4", "GPU-8f2a", "MIG-77", "1"]
PLAN = Plan(Workspace(ROOT).params({"runtime": {}}), ROOT)
JOBS = {job.name: job for job in PLAN.jobs}
TRAIN, EVAL = JOBS["train@grpo-0"], JOBS["eval@grpo-0-maze_test"]
ROLLOUT, DRIFT = JOBS["rollout@grpo-0-maze_test"], JOBS["drift@grpo-0-maze_train"]


def machine(cores, gpus=(), **runtime):
    return Devices(Workspace(ROOT).params({"runtime": runtime}).runtime, cores, gpus)


def fill(devices, job):
    return [share.gpus for share in iter(lambda: devices.take(job), None)]


@pytest.mark.parametrize(
    ("runtime", "job", "expected"),
    [
        ({}, TRAIN, [(gpu,) for gpu in GPUS]),
        ({"processes": 2}, TRAIN, [("4", "GPU-8f2a"), ("MIG-77", "1")]),
        ({"processes": 3}, ROLLOUT, [("4", "GPU-8f2a", "MIG-77")]),
        ({"processes": 0}, TRAIN, [tuple(GPUS)]),
        ({"processes": 9}, TRAIN, [tuple(GPUS)]),
        ({"nodes": 2}, TRAIN, [tuple(GPUS)]),
        ({"processes": 2}, DRIFT, [(gpu,) for gpu in GPUS]),
        ({"device": "cuda:2"}, TRAIN, [("MIG-77",)]),
        ({"vllm": {"tensor_parallel_size": 2}}, ROLLOUT, [("4", "GPU-8f2a"), ("MIG-77", "1")]),
        ({"vllm": {"tensor_parallel_size": 2, "pipeline_parallel_size": 2}}, ROLLOUT, [(*GPUS,)]),
        ({"vllm": {"tensor_parallel_size": 2}, "processes": 4}, ROLLOUT, [(*GPUS,)]),
        ({"vllm": {"tensor_parallel_size": 2}}, TRAIN, [(gpu,) for gpu in GPUS]),
        ({"jobs": 2}, TRAIN, [("4",), ("GPU-8f2a",)]),
        ({"jobs": 9}, TRAIN, [(gpu,) for gpu in GPUS]),
        ({"device": "cpu"}, TRAIN, [()]),
        ({"device": "cpu", "threads": 3}, TRAIN, [(), ()]),
        ({"device": "cpu", "threads": 1, "processes": 2}, TRAIN, [()]),
        ({"device": "cpu", "jobs": 3}, TRAIN, [(), (), ()]),
        ({"servers": {"grpo-0": {"url": "http://127.0.0.1:1"}}}, ROLLOUT, [()] * 8),
    ],
)
def test_how_many_fit_on_eight_cores_and_four_gpus(runtime, job, expected):
    assert fill(machine(8, GPUS, **runtime), job) == expected


def test_cpu_jobs_run_beside_gpu_jobs():
    devices = machine(3, GPUS)
    assert len(fill(devices, TRAIN)) == 4
    assert fill(devices, EVAL) == [()] * 3


def test_jobs_divide_the_threads_unless_they_are_set():
    assert machine(8, jobs=3).runtime.threads == 2
    assert machine(8, jobs=3, threads=5).runtime.threads == 5
    assert machine(8).runtime.threads is None


def test_no_gpu_is_ever_shared_or_lost():
    rng, devices, held = random.Random(0), machine(2, GPUS, processes=2), []
    for _ in range(500):
        if held and rng.random() < 0.5:
            devices.give_back(held.pop(rng.randrange(len(held))))
        elif share := devices.take(rng.choice([TRAIN, DRIFT, EVAL]), rng.sample(GPUS, 2)):
            held.append(share)
        used = [gpu for share in held for gpu in share.gpus]
        assert len(used) == len(set(used))
    for share in held:
        devices.give_back(share)
    assert len(fill(devices, DRIFT)) == 4


@pytest.mark.cold
def test_each_worker_sees_its_own_gpus(tmp_path):
    """No spec is on the disk, so nothing is computed."""
    other = JOBS["rollout@fgrpo-0-maze_test"]
    pool = LocalPool(tmp_path, machine(1, GPUS[:2]), [])
    before = set(psutil.Process().children())
    try:
        assert pool.start([ROLLOUT, ROLLOUT, other, EVAL]) == [ROLLOUT, ROLLOUT, EVAL]
        workers = set(psutil.Process().children()) - before
        seen = [worker.environ().get("FGRPO_DEVICES", "") for worker in workers]
        assert sorted(seen) == ["", "4", "GPU-8f2a"]
        assert {"4", "GPU-8f2a"} <= {w.environ().get("CUDA_VISIBLE_DEVICES") for w in workers}
    finally:
        pool.close(interrupted=False)
    assert not any(worker.is_running() for worker in workers)


def test_long_chains_go_first_and_compare_waits_for_all_that_dvc_records_with_it():
    def recorded(job):
        return ["artifacts/manifests/simulate"] if job.name == "compare" else []

    before = predecessors(PLAN.jobs, PLAN, recorded)
    assert {"simulate@short", EVAL.name} <= before["compare"]
    assert before["simulate@short"] == set()
    assert "overlap" in before[TRAIN.name]
    found = urgency(PLAN.jobs, before)
    assert all(found[up] > found[job] for job in before for up in before[job])
    assert found["start@tiny"] > found[TRAIN.name] > found["rollout@base-tiny-maze_test"]
