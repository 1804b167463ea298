"""What is in a cache key, and what is not."""

import json
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest
from pydantic import BaseModel, create_model
from ruamel.yaml import YAML

from fgrpo.config.names import JobKey
from fgrpo.config.params import Params
from fgrpo.jobs.plan import Plan
from fgrpo.jobs.specs import KINDS
from fgrpo.layout import PRESETS
from fgrpo.tasks.registry import TASKS

STORED = Path(__file__).parents[1] / "stored"
RELEASED = [json.loads(line) for line in (STORED / "specs-0.1.0.jsonl").read_text().splitlines()]


@pytest.fixture
def plan(tmp_path):
    settings = YAML(typ="safe").load(STORED / "specs-0.1.0.yaml")
    return Plan(Params.model_validate(settings), tmp_path)


def with_new_setting(settings, **value):
    """As a later version would hold them, with one more field in every section."""
    if isinstance(settings, dict):
        return {name: with_new_setting(held, **value) for name, held in settings.items()}
    if not isinstance(settings, BaseModel):
        return settings
    later = create_model("Later", __base__=type(settings), novelty=(float, 0.5))
    return later(**with_new_setting(dict(settings), **value), **value)


def test_released_settings_give_the_released_specs_byte_for_byte(plan):
    assert len(RELEASED) == len(plan.jobs)
    for spec in (spec for spec in RELEASED if spec["stage"] != "compare"):
        job = plan.job(spec["stage"], spec["key"])
        job = job.with_defaults("grader_version") if job.stage == "eval" else job
        assert job.text() == json.dumps(spec, indent=2) + "\n"


@pytest.mark.parametrize(
    ("settings", "regraded"),
    [({}, True), ({"reward": "r.py:r"}, True), ({"task": "math"}, True), ({"task": "code"}, False)],
)
def test_a_new_math_grader_regrades_each_file_that_may_hold_math(
    settings, regraded, tmp_path, monkeypatch
):
    (tmp_path / "r.py").write_text("def r(response):\n    return 1\n")
    (tmp_path / "rows.csv").write_text("problem,answer\n1+1,2\n")
    params = Params.model_validate(
        {
            "data": {"rows": {"file": "rows.csv"} | settings},
            "models": {"tiny": {"source": "./model"}},
            "benchmarks": ["rows"],
        }
    )
    (tmp_path / "model").mkdir()
    (tmp_path / "model/config.json").write_text("{}")

    def key():
        return Plan(params, tmp_path).job("eval", "base-tiny-rows").text()

    before, newest = key(), max(task.version for task in TASKS.values())
    monkeypatch.setitem(TASKS, "math", replace(TASKS["math"], version=newest + 1))
    assert (key() != before) == regraded


def test_a_new_setting_enters_a_key_only_when_it_leaves_its_default(plan):
    for job in {job.stage: job for job in plan.jobs}.values():
        assert with_new_setting(job).text() == job.text()
        assert with_new_setting(job, novelty=0.5).text() == job.text()
        changed = with_new_setting(job, novelty=0.6)
        assert changed.text() != job.text()
        assert json.loads(changed.text())["novelty"] == 0.6


@pytest.mark.parametrize(
    ("key", "parts"),
    [
        ("base-s1-s2", JobKey("base-s1", model="s1", data="s2")),
        ("base2-10-s3", JobKey("base2-10", "base2", 10, data="s3")),
        ("grpo-0-s3-s4", JobKey("grpo-0-s3", "grpo", 0, 3, data="s4")),
    ],
)
def test_a_key_comes_apart_whatever_the_names(key, parts):
    assert JobKey.parse(key) == parts


def test_every_kind_of_job_has_its_module_and_its_stage_in_dvc_yaml(plan):
    pipeline = (PRESETS / "pipeline.yaml").read_text()
    assert {job.stage for job in plan.jobs} == set(KINDS)
    for place, job in enumerate(plan.jobs):
        assert find_spec(job.module)
        assert f"{job.command} --spec artifacts/specs/{job.stage}" in pipeline
        assert (f"plan --inputs {job.stage}" in pipeline) == job.indirect
        assert all(plan.jobs.index(needed) < place for needed in plan.upstream(job))
