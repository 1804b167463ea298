"""Small files that stand for huge ones are refused."""

import gzip
import zipfile

import polars as pl
import pytest
from pydantic import ValidationError

from fgrpo.config.data import Dataset, MazeData
from fgrpo.errors import InputError
from fgrpo.formats import text
from fgrpo.formats.tables import json_rows
from fgrpo.formats.tables.read import read_records
from fgrpo.jobs.params_file import MAX_CHARACTERS, parse_overrides, read_raw


def count(path):
    return sum(1 for _ in read_records(path, ["problem"]))


def test_a_gzip_file_of_gigabytes_is_refused_before_its_first_row(tmp_path):
    (path := tmp_path / "t.jsonl.gz").write_bytes(gzip.compress(b'{"a": 1}\n' * 2**20) * 50)
    with pytest.raises(InputError, match="unpacks to over 268,435,456 bytes"):
        next(read_records(path, []))


@pytest.mark.parametrize("name", ["t.xlsx", "t.eval", "t.parquet"])
def test_other_compressed_files_have_the_same_limit(tmp_path, monkeypatch, name):
    monkeypatch.setattr(text, "UNPACKED_BYTES", 2**20)
    if (path := tmp_path / name).suffix == ".parquet":
        pl.DataFrame({"problem": ["x" * 2**23]}).write_parquet(path, statistics=False)
    else:
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("header.json", b" " * 2**23)
    with pytest.raises(InputError, match="unpacks to over"):
        count(path)


@pytest.mark.parametrize(("name", "row"), [("t.jsonl", '{"problem": 1}\n'), ("t.csv", "problem\n")])
def test_endless_rows_and_blank_lines_are_refused(tmp_path, monkeypatch, name, row):
    monkeypatch.setattr(text, "MAX_BLANK_LINES", 100)
    monkeypatch.setattr(text, "MAX_ROW_CHARACTERS", 1000)
    (path := tmp_path / name).write_text((row + " \n" * 100) * 3)
    assert count(path) == (3 if name == "t.jsonl" else 0)  # a repeated header is no row
    path.write_text(row + "\n" * 101)
    with pytest.raises(InputError, match="line 2: over 100 blank lines"):
        count(path)
    if name == "t.csv":
        path.write_text(row + ",,\n" * 101)
        with pytest.raises(InputError, match="line 2: over 100 blank lines"):
            count(path)
    path.write_text(row + "x" * 1001)
    with pytest.raises(InputError, match="line 2: over 1,000 characters"):
        count(path)


def test_a_huge_json_document_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(json_rows, "MAX_DOCUMENT_CHARACTERS", 100)
    (path := tmp_path / "t.json").write_text("[\n" + "{},\n" * 30 + "{}]")
    with pytest.raises(InputError, match="over 100 characters"):
        count(path)


def nested(form):
    levels = (f"a{i + 1}: &a{i + 1} {form % ','.join([f'*a{i}'] * 10)}" for i in range(9))
    return "\n".join(["a0: &a0 {x: 1}", *levels])


@pytest.mark.parametrize("yaml", [nested("[%s]"), nested("{<<: [%s]}"), "a: &a [*a]"])
def test_aliases_that_multiply_are_refused(tmp_path, yaml):
    (path := tmp_path / "params.yaml").write_text(yaml)
    with pytest.raises(InputError, match="aliases written out, it is over the limit"):
        read_raw(path)


def test_ordinary_aliases_work_and_a_huge_file_does_not(tmp_path):
    (path := tmp_path / "params.yaml").write_text("a: &a {lr: 1e-6}\nb: {<<: *a, on: no}")
    assert read_raw(path) == {"a": {"lr": 1e-6}, "b": {"lr": 1e-6, "on": "no"}}
    assert parse_overrides(["a="]) == {"a": None}
    path.write_text("#" * MAX_CHARACTERS + "\na: 1")
    with pytest.raises(InputError, match=f"over the limit of {MAX_CHARACTERS:,} characters"):
        read_raw(path)


@pytest.mark.parametrize(
    "more", [{"size": 257}, {"count": 10**7 + 1}, {"skip": 10**9}, {"size": 200, "count": 10**6}]
)
def test_too_many_or_too_large_mazes_are_refused(more):
    fine = {"task": "maze", "split": "train", "count": 10**6, "size": 8}
    MazeData(**fine)
    with pytest.raises(ValidationError, match=r"over the limit|less than or equal to 256"):
        MazeData(**fine | more)


def test_too_many_generated_problems_are_refused():
    with pytest.raises(ValidationError, match="over the limit"):
        Dataset(task="countdown", split="train", count=1, skip=10**9)
