"""Names stay out of the shell, and a model runs no code unless it is allowed to."""

import json
import re

import pytest
import torch
from dvc.exceptions import DvcException
from dvc.repo import Repo
from safetensors.torch import load_file

from commands import ACTIVE, call, edit, fgrpo
from fgrpo.errors import InputError
from fgrpo.files import write_text
from fgrpo.jobs.workspace import Workspace, create_workspace
from fgrpo.layout import PRESETS
from job_runs import do, steps
from model_folders import save_model
from stored import unpack

CODE = """
from pathlib import Path
from transformers import LlamaConfig, LlamaForCausalLM

Path({marker!r}).touch()

class OwnConfig(LlamaConfig):
    model_type = "own"

class OwnModel(LlamaForCausalLM):
    config_class = OwnConfig
"""


def test_no_command_of_the_pipeline_holds_a_setting():
    commands = re.findall(r"cmd: .*", (PRESETS / "pipeline.yaml").read_text())
    assert {name for line in commands for name in re.findall(r"\$\{(.*?)}", line)} == {"fgrpo"}


@pytest.mark.full
def test_a_name_reaches_no_shell_even_where_plan_is_skipped(tmp_path):
    name = "x;touch marker;"
    edit(folder := unpack(tmp_path / "lab"), {f"runs.{name}": {}})
    said = call("dvc", "repro", "--force", "-s", f"train@{name}-0", cwd=folder, status=255)
    assert "is not a job's spec" in said.stderr
    assert not (folder / "marker").exists()


@pytest.mark.full
@pytest.mark.parametrize("flags", [["--keep-going"], ["-s", "simulate"]])
def test_a_name_that_is_a_path_removes_nothing_outside(tmp_path, flags):
    (mine := tmp_path / "mine").touch()
    edit(folder := unpack(tmp_path / "lab"), {"simulate": {"../../../mine": {}}})
    call("dvc", "repro", *flags, cwd=folder, status=255)
    assert mine.exists()


@pytest.mark.parametrize(("name", "reached"), [("../../notes", "notes"), ("../raw", "data/raw")])
def test_a_name_that_is_a_path_removes_nothing_in_the_workspace(tmp_path, name, reached):
    create_workspace(Workspace(tmp_path), "maze")
    write_text(mine := tmp_path / reached / "mine", "")
    edit(tmp_path, {"data": {name: {"task": "maze"}}})
    with pytest.raises(DvcException, match="ignored"), Repo(str(tmp_path)) as repo:
        repo.reproduce([f"{tmp_path / 'dvc.yaml'}:prepare"], single_item=True, force=True)
    assert mine.exists()


@pytest.fixture
def folder(tmp_path):
    """A workspace whose start model is the folder `model`."""
    folder = unpack(tmp_path / "lab")
    save_model(folder / "model")
    edit(folder, {"models.tiny": {"source": "model"}, "train.steps": 1})
    return folder


def train(folder, settings=None):
    do(folder, "start@tiny", settings)
    do(folder, "train@fgrpo-0")


def test_pickled_weights_are_refused(folder):
    weights = folder / "model/model.safetensors"
    torch.save(load_file(weights), folder / "model/pytorch_model.bin")
    weights.unlink()
    with pytest.raises(InputError, match="safetensors"):
        train(folder)


@pytest.mark.full
def test_a_models_own_code_runs_only_with_the_setting(folder):
    marker, config = folder / "marker", folder / "model/config.json"
    (folder / "model/own.py").write_text(CODE.format(marker=str(marker)))
    classes = {"AutoConfig": "own.OwnConfig", "AutoModelForCausalLM": "own.OwnModel"}
    own = {"model_type": "own", "architectures": ["OwnModel"], "auto_map": classes}
    config.write_text(json.dumps(json.loads(config.read_text()) | own))
    env = ACTIVE | {"HF_MODULES_CACHE": str(folder.parent / "modules")}
    assert "runtime.trust_remote_code" in fgrpo("train", cwd=folder, env=env, status=2).stderr
    assert not marker.exists()

    edit(folder, {"runtime.trust_remote_code": True})
    fgrpo("eval", "fgrpo", "--n", "2", cwd=folder, env=env)
    assert marker.exists()
    assert len(steps(folder)) == 1
