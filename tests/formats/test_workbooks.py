from datetime import date

import openpyxl
import pytest

from fgrpo.errors import InputError
from graders import read


def save(path, styles=(), **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell, style in dict(styles).items():
            sheet[cell].number_format = style
    book.save(path)
    return path


def test_a_sheet_gives_the_answers_that_it_shows(tmp_path):
    answers = [54, 0.1 + 0.2, 0.25, 25, "1/2", 1e-24]
    rows = [[None, f"q{i}", answer, date(2024, 1, 2)] for i, answer in enumerate(answers)]
    table = [["My problems"], [], [None, "Question", "Answer", "Added"], *rows, [], [None, "open"]]
    path = save(tmp_path / "t.xlsx", {"C6": "0%", "C7": "000"}, Notes=[["Read me"]], Data=table)
    result = read(path)
    assert [p.answer for p in result.problems] == ["54", "0.3", "25%", "025", "1/2", "1e-24"]
    assert [(row.record.place, why) for row, why in result.dropped] == [
        (f"{path}, row 11", "empty_gold")
    ]


@pytest.mark.parametrize("answer", [date(2024, 1, 2), "#DIV/0!"])
def test_an_answer_that_became_a_date_or_an_error_is_refused(tmp_path, answer):
    with pytest.raises(InputError, match=r"row 2: 'answer' is .* Format the cell as text"):
        read(save(tmp_path / "t.xlsx", Data=[["problem", "answer"], ["q", answer]]))


def test_one_of_two_sheets_must_be_named(tmp_path):
    sheets = {name: [["problem", "answer"], [name, 1]] for name in ("train", "test")}
    path = save(tmp_path / "t.xlsx", **sheets)
    with pytest.raises(InputError, match="'train' and 'test' could both be meant"):
        read(path)
    assert read(path, subset="test").problems[0].text == "test"
