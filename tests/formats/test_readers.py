"""Every way of saving a table gives the same rows, or a message."""

import csv
import gzip
import io
import json
import random

import polars as pl
import pytest

from fgrpo.errors import InputError
from fgrpo.formats.record import MAX_NESTING, plain
from fgrpo.formats.tables.read import read_records

COLUMNS = ("problem", "answer")
PIECES = [*"ab01,;\t|\"'\\{}[]$# ", "\n", "é", "€ ", "025", "1/2", "1e5", "null", "problem?"]


def rows_of(path):
    return [record.fields for record in read_records(path, COLUMNS)]


def random_rows(rng):
    def cell():
        return rng.choice('x",') + "x".join(rng.choices(PIECES, k=rng.randint(1, 6))) + "x"

    return [{name: cell() for name in COLUMNS} for _ in range(rng.randint(1, 6))]


def delimited(rows, rng):
    delimiter, out = rng.choice(",;\t"), io.StringIO()
    out.write(rng.choice(["", "My problems\n\n", f"sep={delimiter}\n", f"Answer{delimiter}\n"]))
    quoting = rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL])
    writer = csv.writer(out, delimiter=delimiter, quoting=quoting, lineterminator="\n")
    padding = [""] * rng.randint(0, 2)
    writer.writerow(
        [rng.choice([str.upper, str.title, " {} ".format])(c) for c in COLUMNS] + padding
    )
    for row in rows:
        writer.writerows([[*row.values(), *padding], *rng.choice([[], [[]], [["", ""]]])])
    return rng.choice([".csv", ".TSV"]), out.getvalue()


def json_text(rows, rng):
    options = {"ensure_ascii": rng.random() < 0.5}
    if rng.random() < 0.4:
        lines = rng.choice(["\n", "\n\n"]).join(json.dumps(row, **options) for row in rows)
        return rng.choice([".jsonl", ".json"]), lines
    columns = {name: [row[name] for row in rows] for name in COLUMNS}
    by_index = {name: dict(enumerate(values)) for name, values in columns.items()}
    document = rng.choice([rows, {"version": 1, "data": rows}, columns, by_index])
    suffix = rng.choice([".json", ".jsonl"]) if document is rows else ".json"
    return suffix, json.dumps(document, indent=rng.choice([None, 2]), **options)


@pytest.mark.parametrize("seed", range(4))
def test_any_form_of_a_table_gives_its_rows(tmp_path, seed):
    rng = random.Random(seed)
    for _ in range(150):
        rows = random_rows(rng)
        if rng.random() < 0.1:
            suffix, buffer = ".parquet", io.BytesIO()
            pl.DataFrame(rows).write_parquet(buffer)
            content = buffer.getvalue()
        else:
            suffix, saved = rng.choice([delimited, json_text])(rows, rng)
            encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "utf-32"])
            content = saved.replace("\n", rng.choice(["\n", "\r\n", "\r"])).encode(encoding)
        if rng.random() < 0.3:
            suffix, content = f"{suffix}.gz", gzip.compress(content)
        (path := tmp_path / f"[t]{suffix}").write_bytes(content)
        try:
            assert rows_of(path) == rows, content
        except InputError as error:  # a TSV cell with tabs and line ends can look like rows
            assert "quotes join" in str(error)
            assert any({"\t", "\n"} <= set(cell) for row in rows for cell in row.values())


@pytest.mark.parametrize("suffix", [".csv", ".jsonl", ".json", ".parquet", ".csv.gz"])
def test_a_damaged_file_is_read_or_refused_and_never_crashes(tmp_path, suffix):
    rng, refused = random.Random(0), 0
    table, buffer = pl.DataFrame(random_rows(rng) + random_rows(rng)), io.BytesIO()
    write = {
        ".jsonl": table.write_ndjson,
        ".json": table.write_json,
        ".parquet": table.write_parquet,
    }
    write.get(suffix, table.write_csv)(buffer)
    whole = gzip.compress(buffer.getvalue()) if suffix.endswith("gz") else buffer.getvalue()
    for _ in range(200):
        cut = rng.randrange(len(whole))
        content = whole[:cut] + rng.choice([b"", rng.randbytes(1) + whole[cut + 1 :]])
        (path := tmp_path / f"t{suffix}").write_bytes(content)
        try:
            rows_of(path)
        except InputError as error:
            refused += str(path) in str(error)
    assert refused > 50


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b'problem,answer\n"a\nquestion|answer|solution",2\n', "a\nquestion|answer|solution"),
        (b'problem, answer\na, "2"\n', "a"),
        ("problem,answer\n“groß” 3×½,2\n".encode(), "“groß” 3×½"),
    ],
)
def test_awkward_csv(tmp_path, content, problem):
    (tmp_path / "t.csv").write_bytes(content)
    assert rows_of(tmp_path / "t.csv") == [{"problem": problem, "answer": "2"}]


@pytest.mark.parametrize("filler", [0, 3000])
@pytest.mark.parametrize(
    ("encoding", "problem"),
    [("cp1250", "Łódź"), ("mac_roman", "2π"), ("cp1252", "½+¼ £5"), ("gbk", "三")],
)
def test_a_code_page_is_never_guessed_and_can_be_set(tmp_path, encoding, problem, filler):
    content = "problem,answer\n" + f"{'x' * 40},1\n" * filler + f"{problem},2\n"
    (path := tmp_path / "t.csv").write_bytes(content.encode(encoding))
    with pytest.raises(InputError, match=f"line {filler + 2}: .*--encoding"):
        rows_of(path)
    *_, told = read_records(path, COLUMNS, encoding)
    assert told.text("problem") == problem


@pytest.mark.parametrize("marked", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_byte_order_mark_overrules_the_setting(tmp_path, marked):
    (path := tmp_path / "t.csv").write_text("problem,answer\nŁódź,1", marked)
    assert next(read_records(path, COLUMNS, "cp1252")).text("problem") == "Łódź"


@pytest.mark.parametrize("encoding", ["nonsense", "hex", "utf-16"])
def test_an_encoding_that_cannot_apply_is_named(tmp_path, encoding):
    (path := tmp_path / "t.csv").write_text("problem,answer\na,1")
    with pytest.raises(InputError, match=f"--encoding {encoding}"):
        list(read_records(path, COLUMNS, encoding))


def test_columns_keep_their_own_spelling(tmp_path):
    (path := tmp_path / "t.csv").write_text("problem, Test Cases\na,1")
    (row,) = read_records(path, COLUMNS)
    assert (row.get("test_cases"), row.as_written()) == ("1", {"problem": "a", "Test Cases": "1"})


@pytest.mark.parametrize("problem", ["It costs £5 or €6", "∑∏∫√∞≈≠≤≥", "😀", "三", "\x08\x0c\x08"])
def test_utf8_is_never_taken_for_anything_else(tmp_path, problem):
    (path := tmp_path / "t.csv").write_text(f"problem,answer\n{problem},1", "utf-8")
    (row,) = read_records(path, COLUMNS, warn=pytest.fail)
    assert row.fields["problem"] == problem


def test_a_float32_gains_no_digits(tmp_path):
    pl.DataFrame({"answer": [123456.7]}, {"answer": pl.Float32}).write_parquet(
        tmp_path / "t.parquet"
    )
    assert rows_of(tmp_path / "t.parquet") == [{"answer": "123456.7"}]


def test_json_numbers_keep_their_spelling(tmp_path):
    (path := tmp_path / "t.jsonl").write_text('{"a": 1.50, "b": 1e-24, "c": [7], "d": "\\ud83d!"}')
    assert rows_of(path) == [{"a": "1.50", "b": "1e-24", "c": ["7"], "d": "\ufffd!"}]
    assert plain(rows_of(path)[0]) == {"a": 1.5, "b": 1e-24, "c": [7], "d": "\ufffd!"}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", b'{"a": 1}\n\n{"a": ', "line 3: not valid JSON"),
        ("t.jsonl", b'{"a": 1}\n[1]', "line 2: a row must be a JSON object"),
        ("t.jsonl", b'{"a": 1, "a": 2}', "line 1: the key 'a' has two values"),
        ("t.json", b'[\n{"a": 1},\n]', "line 3: not valid JSON"),
        ("t.csv", b'problem,answer\n"a\nb",1\nc,1,000\n', "line 4: 3 cells, but the header has 2"),
        ("t.csv", b'problem,answer\na,1\n"b,2\nc,3\n', "line 3: badly quoted"),
        ("t.csv", b"problem,Answer,answer\na,1,2\n", "line 2: two different columns"),
        (
            "t.csv",
            "problem,answer\n\u0417\u0430\u0434\u0430\u0447\u0430,1".encode("cp1251"),
            "line 2: this is not UTF-8 text",
        ),
        ("t.csv", "problem,answer\né,1\n".encode() + b"\xe9,2", "line 3: this is not UTF-8"),
        ("t.json", '[\n"\ufffd",\r\n\n'.encode() + b'"\xe9"]', "line 4: this is not UTF-8"),
        ("t.csv", "problem,answer\na,1".encode("utf-16-le"), "line 1: this is not UTF-8"),
        ("t.csv", "problem,answer\na,1".encode("utf-16")[:-1], "line 2: this is not UTF-16"),
        ("t.xls", b"", "the name must end in"),
        ("t.xlsx", b"problem,answer", "not a zip file"),
        ("t.tsv", b'problem\tanswer\n"a\t2\nb\t4\n5"\t5\n', "line 2: quotes join 3 lines"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        rows_of(tmp_path / name)


@pytest.mark.parametrize("depth", [MAX_NESTING, 1_000_000])
def test_deep_nesting_is_refused(tmp_path, depth):
    path = tmp_path / "t.jsonl"
    path.write_text('{"a": ' + "[" * (MAX_NESTING - 1) + "]" * (MAX_NESTING - 1) + "}")
    assert len(rows_of(path)) == 1
    path.write_text('{"a": ' + "[" * depth + "]" * depth + "}")
    with pytest.raises(InputError, match=f"line 1: nested more than {MAX_NESTING} deep"):
        rows_of(path)


def test_stray_quotes_in_a_csv_get_one_warning(tmp_path):
    (path := tmp_path / "t.csv").write_text("problem,answer\n" + '"a,2\nb,4\n5",5\n' * 2)
    said = []
    assert len(list(read_records(path, COLUMNS, warn=said.append))) == 2
    assert said == [
        f"{path}, line 2: quotes join 3 lines, though each looks like a row. They are read as one."
    ]
