"""Short ways to real graders and readers."""

import json
from pathlib import Path

import pytest

from fgrpo.config.data import ProblemSettings
from fgrpo.config.grading import GraderSettings
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import Attempt
from fgrpo.prepare.cleaning import clean
from fgrpo.prepare.reading import read_problems_from
from fgrpo.prepare.sources import read_rows
from fgrpo.tasks.code.running import sandbox_for


def grader(root=Path(), workers=1, **settings):
    return Grader(GraderSettings(**settings), Runtime(grading_workers=workers), root)


def math(gold, response, question="", **metadata):
    return Attempt("p1", "math", gold, json.dumps(metadata), response, question=question)


def answering(problem, response):
    return Attempt.of(problem).answered(response)


def read(path, **options):
    settings = ProblemSettings(file=str(path), **options)
    return clean(read_problems_from(read_rows(settings, Path()), settings), str(path))


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def sandbox_or_skip(kind="auto"):
    try:
        return sandbox_for(GraderSettings(sandbox=kind))
    except InputError as error:
        pytest.skip(str(error))
