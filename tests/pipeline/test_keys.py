"""What is in a cache key, and what is not."""

import json
from pathlib import Path

import pytest
from pydantic import BaseModel, create_model
from ruamel.yaml import YAML

from fgrpo.config.params import Params
from fgrpo.pipeline.plan import Plan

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
    for spec in RELEASED:
        assert plan.job(spec["stage"], spec["key"]).text() == json.dumps(spec, indent=2) + "\n"


def test_a_new_setting_enters_a_key_only_when_it_leaves_its_default(plan):
    for job in {job.stage: job for job in plan.jobs}.values():
        assert with_new_setting(job).text() == job.text()
        assert with_new_setting(job, novelty=0.5).text() == job.text()
        changed = with_new_setting(job, novelty=0.6)
        assert changed.text() != job.text()
        assert json.loads(changed.text())["novelty"] == 0.6
