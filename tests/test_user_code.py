"""Users' files run apart from each other, and what they read is recorded."""

import hashlib
import shutil
import sqlite3
import sys
from contextlib import closing
from importlib.metadata import version

import pytest

from fgrpo.config.grading import GraderSettings, Shaping
from fgrpo.config.runtime import Runtime
from fgrpo.grading.grader import Grader
from fgrpo.grading.verdict import Attempt
from fgrpo.user_code import load_function
from fgrpo.user_inputs.record import UserInputs


@pytest.fixture
def root(tmp_path, monkeypatch):
    (root := tmp_path / "lab").mkdir()
    monkeypatch.chdir(root)
    return root


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def inputs(root):
    return UserInputs(root, root / ".work/checksums")


def record_of(root, code, log="log", reference="r.py:f"):
    """Of loading the code, and calling it twice."""
    write(root, {reference.partition(":")[0]: code})
    with inputs(root).recording(root / ".work" / log):
        function = load_function(reference, root)
        function()
        function()
    return inputs(root).recorded(root / ".work" / log)


def sql(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


IMPORTS = {
    "at the top": "import utils\ndef f(response=''): return utils.VALUE",
    "late": "def f(response=''):\n    import utils\n    return utils.VALUE",
    "by name": "import importlib\n"
    "def f(response=''): return importlib.import_module('utils').VALUE",
    "in a coroutine": "async def f(response=''):\n    from utils import VALUE\n    return VALUE",
    "from a folder": "def f(response=''):\n    from lib.deep import VALUE\n    return VALUE",
    "by sys.path": "import os, sys\nsys.path.insert(0, os.path.dirname(__file__) + '/lib')\n"
    "def f(response=''):\n    import deep\n    return deep.VALUE",
}


def two_folders(root, code):
    for folder, value in (("a", 1), ("b", 0.25)):
        text = f"VALUE = {value}"
        write(root / folder, {"m.py": code, "utils.py": text, "lib/deep.py": text})


@pytest.mark.parametrize("way", IMPORTS)
def test_files_of_one_name_run_apart(root, way, monkeypatch):
    two_folders(root, IMPORTS[way])
    write(root, {"utils.py": "VALUE = 9"})
    monkeypatch.syspath_prepend(root)
    callers = __import__("utils")
    monkeypatch.setitem(sys.modules, "utils", sys.modules.pop("utils"))
    before = list(sys.path)
    a, b = (load_function(f"{folder}/m.py:f", root) for folder in "ab")
    assert [a(), b(), a(), b()] == [1, 0.25, 1, 0.25]
    write(root, {"a/utils.py": "VALUE = 3", "a/lib/deep.py": "VALUE = 3"})
    assert (a(), load_function("a/m.py:f", root)()) == (1, 3)
    assert (sys.path, sys.modules["utils"]) == (before, callers)
    assert "lib" not in sys.modules


def test_a_reward_and_a_shaping_function_run_apart_and_their_process_records(root):
    two_folders(root, IMPORTS["late"])
    settings, shaping = GraderSettings(reward="a/m.py:f"), {"s": Shaping(reward="b/m.py:f")}
    with (
        inputs(root).recording(root / "log"),
        Grader(settings, Runtime(grading_workers=1), root, shaping=shaping) as grader,
    ):
        for response in "xy":
            (verdict,) = grader.grade([Attempt("p", "custom", "", "{}", response)])
            assert (verdict.reward, verdict.shaping) == (1, (0.25,))
    files = {f"file:{folder}/{name}.py" for folder in "ab" for name in ("m", "utils")}
    assert inputs(root).recorded(root / "log").keys() == files


def test_what_the_code_reads_is_recorded_and_each_edit_is_seen(root):
    write(root, {"rules.json": "{}", "more/a.txt": "a", "helper.py": "", "unread.txt": ""})
    sql("gold s.db", "create table t(x); insert into t values (1)")
    record = record_of(
        root,
        "import contextlib, glob, json, pathlib, sqlite3, numpy, yaml\n"
        "with contextlib.suppress(ImportError):\n    import local\n"
        "def f():\n"
        "    import helper\n"
        "    json.load(open('rules.json', 'r+'))\n"
        "    [pathlib.Path(name).read_text() for name in glob.glob('more/*')]\n"
        "    with contextlib.suppress(OSError):\n        open('optional.txt')\n"
        "    open('/proc/self/stat').read()\n"
        "    sqlite3.connect(':memory:').execute('create table t(x)')\n"
        "    sqlite3.connect('file:gold%20s.db?mode=ro', uri=True).execute('select * from t')\n",
    )
    files = ("r.py", "helper.py", "rules.json", "more/a.txt", "gold s.db")
    expected = {f"file:{f}": hashlib.sha256((root / f).read_bytes()).hexdigest() for f in files}
    expected |= {"file:optional.txt": "missing", "file:local.py": "missing"}
    expected |= {f"package:{name}": version(name) for name in ("numpy", "PyYAML")}
    assert record == expected | {"folder:more": record["folder:more"]}

    moved = shutil.copytree(root, root.parent / "elsewhere/lab")
    write(root, {"unread.txt": "new"})
    assert inputs(root).changed(record) == inputs(moved).changed(record) == []
    sql("gold s.db", "update t set x = 2")
    write(root, dict.fromkeys(["rules.json", "more/b.txt", "optional.txt", "helper.py"], "1"))
    assert inputs(root).changed(record) == [
        *("file:gold s.db", "file:helper.py", "file:optional.txt", "file:rules.json"),
        "folder:more",
    ]


def test_a_file_that_the_code_looked_for_in_vain_is_seen_once_it_is_there(root):
    record = record_of(
        root,
        "import os, pathlib\nfrom os.path import isfile\n"
        "def f():\n"
        "    os.path.exists('a.json'), isfile('b.json'), pathlib.Path('c.json').is_file()\n"
        "    os.path.exists('folder'), os.path.exists('/elsewhere')\n"
        "    os.makedirs('logs/today', exist_ok=True)\n",
    )
    assert inputs(root).changed(record) == []
    write(root, dict.fromkeys(["a.json", "b.json", "c.json", "folder/d.json"], "{}"))
    assert inputs(root).changed(record) == ["file:a.json", "file:b.json", "file:c.json"]


def test_what_the_code_writes_is_left_out(root):
    write(root, {"log.txt": "", "cache.json": "0", "cache/old": ""})
    sql("golds.db", "create table t(x)")
    record = record_of(
        root,
        "import os, pathlib, sqlite3, subprocess, tempfile\n"
        "def f():\n"
        "    open('log.txt', 'a').write('called')\n"
        "    n = int(open('cache.json').read())\n"
        "    pathlib.Path('next').write_text(str(n + 1))\n"
        "    os.replace('next', 'cache.json')\n"
        "    pathlib.Path('cache', str(len(os.listdir('cache')))).touch()\n"
        "    with sqlite3.connect('seen.db') as seen:\n"
        "        seen.executescript('create table if not exists t(x); insert into t values (1)')\n"
        "    golds = sqlite3.connect('golds.db')\n"
        "    golds.execute('insert into t values (1)')\n"
        "    golds.rollback()\n"
        "    with tempfile.TemporaryDirectory() as folder:\n"
        "        subprocess.run(f'echo {n} | tee out.txt > {folder}/out', shell=True)\n"
        "        open(f'{folder}/out').read(), open('out.txt').read()\n",
    )
    assert record.keys() == {"file:r.py", "file:golds.db"}
    assert inputs(root).changed(record) == []
    # A write that was rolled back does not make a later edit the code's own.
    sql("golds.db", "insert into t values (2)")
    assert inputs(root).changed(inputs(root).recorded(root / ".work/log")) == ["file:golds.db"]


def test_a_database_with_a_write_ahead_log(root):
    sql("seen.db", "pragma journal_mode=wal; create table t(x)")
    sql("golds.db", "pragma journal_mode=wal; create table t(x)")
    record = record_of(
        root,
        "from sqlite3 import connect\nseen, golds = connect('seen.db'), connect('golds.db')\n"
        "def f():\n    golds.execute('select * from t').fetchall()\n"
        "    with seen: seen.execute('insert into t values (1)')",
    )
    assert (record.keys(), inputs(root).changed(record)) == ({"file:r.py", "file:golds.db"}, [])
    with closing(sqlite3.connect("golds.db")) as editor:
        editor.executescript("insert into t values (1)")
        assert inputs(root).changed(record) == ["file:golds.db"]


def test_a_module_loaded_by_its_path_is_recorded_with_or_without_bytecode(root, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    write(root, {"lib/rules.py": ""})
    code = "from importlib.util import *\ndef f():\n"
    code += "    spec = spec_from_file_location('rules', 'lib/rules.py')\n"
    code += "    spec.loader.exec_module(module_from_spec(spec))"
    for log in ("without", "with"):
        assert record_of(root, code, log).keys() == {"file:r.py", "file:lib/rules.py"}


def test_a_cache_that_one_job_only_read_may_be_filled_by_another(root):
    write(root, {"cache.txt": "a"})
    code = "import os\ndef f():\n    open('cache.txt').read()\n"
    code += "    if os.path.exists('.work/miss'): open('cache.txt', 'a').write('b')"
    record = record_of(root, code, "first")
    (root / ".work/miss").touch()
    record_of(root, code, "second")
    assert inputs(root).changed(record) == []
    (root / ".work/miss").unlink()
    assert record_of(root, code, "third").keys() == {"file:r.py"}
    write(root, {"cache.txt": "edited"})
    assert inputs(root).changed(record) == ["file:cache.txt"]


def test_a_cache_that_a_running_job_fills_changes_nothing_for_the_others(root):
    write(root, {"cache.txt": "a", "w.py": "def f(): open('cache.txt', 'a').write('b')"})
    record = record_of(root, "def f(): open('cache.txt').read()")
    with inputs(root).recording(root / ".work/train/grpo-1/0123/reads"):
        load_function("w.py:f", root)()
        assert inputs(root).changed(record) == []
    assert inputs(root).changed(record) == []
    write(root, {"cache.txt": "edited"})
    assert inputs(root).changed(record) == ["file:cache.txt"]


def test_an_upgrade_of_a_package_is_seen(root, monkeypatch):
    info = "site/judge_kit-1.dist-info/METADATA"
    write(root.parent, {"site/judge_kit.py": "", info: "Name: judge_kit\nVersion: 1.0"})
    monkeypatch.setenv("PYTHONPATH", str(root.parent / "site"))
    monkeypatch.syspath_prepend(root.parent / "site")
    write(root, {"r.py": "def f(response):\n    import judge_kit\n    return True"})
    with (
        inputs(root).recording(root / "log"),
        Grader(GraderSettings(reward="r.py:f"), Runtime(grading_workers=1), root) as grader,
    ):
        grader.grade([Attempt("p", "custom", "", "{}", "")])
    record = inputs(root).recorded(root / "log")
    assert record.keys() == {"file:r.py", "package:judge_kit"}
    write(root.parent, {info: "Name: judge_kit\nVersion: 2.0"})
    assert inputs(root).changed(record) == ["package:judge_kit"]


def test_an_edit_that_a_replaced_worker_read_is_seen_though_it_was_undone(root):
    code = "import os\ndef f(response): return os._exit(1) if response == 'die' else {}"
    write(root, {"r.py": code.format(True)})
    with (
        inputs(root).recording(root / "log"),
        Grader(GraderSettings(reward="r.py:f"), Runtime(grading_workers=1), root) as grader,
    ):
        grader.load(["custom"])
        write(root, {"r.py": code.format(False)})
        grader.grade([Attempt("p", "custom", "", "{}", text) for text in ("die", "x")])
        write(root, {"r.py": code.format(True)})
    assert inputs(root).changed(inputs(root).recorded(root / "log")) == ["file:r.py"]


def test_a_file_outside_the_workspace_moves_with_it_if_it_was_named_so(root):
    write(root.parent, {"lib/helper.py": "", "fixed.txt": ""})
    code = f"import helper\ndef f(): open({str(root.parent / 'fixed.txt')!r})"
    assert "file:../lib/helper.py" in record_of(root, code, "one", "../lib/r.py:f")
    record = record_of(root, code.replace("import helper", ""), "two")
    assert record.keys() == {"file:r.py", f"file:{root.parent}/fixed.txt"}
