"""What the commands around a comparison say, and where."""

import subprocess

import pytest

from commands import BIN, fgrpo
from fgrpo.errors import InputError
from fgrpo_cli.commands.advise import advise
from fgrpo_cli.commands.init import init
from fgrpo_cli.commands.inspect import inspect
from stored import unpack


@pytest.mark.parametrize(
    ("form", "stderr"),
    [("table", subprocess.STDOUT), ("markdown", subprocess.STDOUT), ("table", subprocess.PIPE)],
)
def test_a_warning_reaches_each_log_once(tmp_path, form, stderr):
    (tmp_path / "a.csv").write_text("benchmark,problem_id,n,correct,cut_off\nx,p,8,1,4\n")
    command = [BIN / "fgrpo", "compare", "a.csv", "b=a.csv", "--format", form]
    done = subprocess.run(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=stderr, check=True)
    for log in [done.stdout, done.stderr] if stderr == subprocess.PIPE else [done.stdout]:
        assert log.count(b"Responses were cut off") == 1


def test_the_legend_claims_no_difference_where_nothing_is_marked(tmp_path):
    for name, correct in {"a": 0, "b": 1, "c": 60}.items():
        lines = "".join(f"x,p{i},64,{correct * (i == 0 or name == 'c')}\n" for i in range(9))
        (tmp_path / f"{name}.csv").write_text(f"benchmark,problem_id,n,correct\n{lines}")
    same, other = (fgrpo("compare", "a.csv", f"{n}.csv", cwd=tmp_path).stdout for n in "bc")
    assert "No run is shown to differ from a.csv" in same and "Starred" not in same
    assert "Starred differs from a.csv" in other and "No change" not in other


def test_a_start_model_tested_against_its_run_comes_with_a_hint(tmp_path):
    folder = unpack(tmp_path)
    assert "compare.baseline" in fgrpo("compare", "fgrpo", "base", cwd=folder).stderr
    assert "compare.baseline" not in fgrpo("compare", "base", "fgrpo", cwd=folder).stderr


def test_advice_refuses_a_file_of_counts_that_stopped_early(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("benchmark,problem_id,n,correct,stop_after_correct,max_n\nx,p,5,2,2,64\n")
    with pytest.raises(InputError, match="without stop_after_correct"):
        advise(str(path))


@pytest.mark.parametrize("command", [advise, inspect])
def test_runs_that_stop_early_are_refused_with_the_way_out(tmp_path, monkeypatch, command):
    monkeypatch.chdir(unpack(tmp_path))
    with pytest.raises(InputError, match=r"--set rollout\.stop_after_correct=null"):
        command("fgrpo", assignments=["rollout.stop_after_correct=2"])


def test_init_suggests_the_faster_way_to_run(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("PATH", str(BIN), prepend=":")
    init(tmp_path)
    assert capsys.readouterr().err.endswith(" && fgrpo run\n")
