"""Each limit, against files, processes and a socket that the test made. Every program here is
harmless and ends by itself, should a limit fail."""

import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import fgrpo
from fgrpo import run_python
from fgrpo.config.grading import GraderSettings
from fgrpo.errors import InputError
from fgrpo.tasks.code import isolation, running
from fgrpo.tasks.code.sandbox import Sandbox
from graders import sandbox_or_skip

REFUSED = ("PermissionError", "FileNotFoundError", "OSError: [Errno 30]")


@pytest.fixture(params=["landlock", pytest.param("bubblewrap", marks=pytest.mark.full)])
def sandbox(request, monkeypatch):
    monkeypatch.setattr(running, "defaults", GraderSettings(sandbox=request.param))
    return sandbox_or_skip(request.param)


def refused(program):
    return (run_python(program).reason or "").startswith(REFUSED)


def test_a_program_has_the_standard_library_numpy_and_no_other_package(sandbox):
    program = "import decimal, hashlib, sqlite3, numpy\nprint(numpy.arange(int(input())).sum())"
    assert run_python(program, stdin="5").stdout == "10\n"
    assert run_python("import pytest").reason == "ModuleNotFoundError: No module named 'pytest'"
    assert refused(f"open({pytest.__file__!r})")
    assert refused(f"open({fgrpo.__file__!r})")
    # The interpreter's own packages lie inside its standard library.
    for file in Path(os.__file__).parent.glob("site-packages/*/__init__.py"):
        assert file.parent.name == "numpy" or refused(f"open({str(file)!r})")
        break


def test_a_listed_package_comes_with_those_that_it_needs():
    assert {"jinja2", "markupsafe", "json"} <= (found := isolation.importable(["Jinja2"]).keys())
    assert not {"numpy", "site-packages"} & found
    with pytest.raises(InputError, match="pip install not-installed"):
        isolation.importable(["not-installed"])


def test_it_cannot_read_or_change_the_users_files(sandbox, tmp_path):
    (file := tmp_path / "mine.txt").write_text("mine")
    before = file.stat()
    for attempt in (
        *("open(f)", "open(f, 'w')", "open(f + '2', 'w')", "os.remove(f)", "os.truncate(f, 0)"),
        *("os.chmod(f, 0)", "os.utime(f, (0, 0))", "os.rename(f, 'x')", "os.link(f, 'x')"),
        *("os.symlink(f, 'x')", "os.listdir(os.path.dirname(f))", "open('../lib/new.py', 'w')"),
    ):
        assert refused(f"import os; f = {str(file)!r}; {attempt}"), attempt
    after = file.stat()
    assert (after.st_mode, after.st_mtime_ns) == (before.st_mode, before.st_mtime_ns)
    assert list(tmp_path.iterdir()) == [file] and file.read_text() == "mine"


def test_it_has_none_of_the_users_environment(sandbox, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "secret")
    fresh = Sandbox.proven(sandbox.kind, [])
    monkeypatch.setattr(running, "sandbox_for", lambda _: fresh)
    shown = run_python("import os; print(os.environ)").stdout
    assert "PYTHONHASHSEED" in shown and "secret" not in shown and "HOME" not in shown
    assert refused(f"open('/proc/{os.getpid()}/environ')")
    folder = Path(run_python("import os; print(os.getcwd())").stdout.strip()).parent
    fresh.close()
    assert not folder.exists()


def test_it_has_no_network(sandbox, tmp_path):
    with (
        socket.create_server(("127.0.0.1", 0)) as tcp,
        socket.socket(type=socket.SOCK_DGRAM) as udp,
        socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX) as unix,
    ):
        udp.bind(("127.0.0.1", 0))
        for server in (tcp, udp, unix):
            kind, address = f"{server.family:d}, {server.type:d}", server.getsockname()
            assert refused(f"import socket; (s := socket.socket({kind})).connect({address!r})")


def test_it_starts_no_process_and_signals_none(sandbox):
    assert refused("import os; os.fork() or os._exit(0)")
    assert refused("import os, sys; os.execv(sys.executable, ['python', '-V'])")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as mine:
        assert refused(f"import os; os.kill({mine.pid}, 15)")
        assert mine.poll() is None


def test_threads_work_up_to_a_limit(sandbox):
    program = """import threading, time
threading.stack_size(2**16)
for _ in range({}): threading.Thread(target=lambda: (time.sleep({}), print(1))).start()"""
    assert run_python(program.format(1, 0.01)).stdout == "1\n"
    assert run_python(program.format(80, 5)).reason == "over the limit of 64 threads"


def test_time_is_limited_whether_it_computes_or_sleeps(sandbox):
    for program in ("while time.process_time() < 5: pass", "time.sleep(20)"):
        ran = run_python(f"import time\n{program}", seconds=0.1)
        assert ran.reason == "over the time limit of 0.1 s"


def test_time_without_a_processor_is_free(sandbox, monkeypatch):
    """The watcher is held up, and the program with it, for longer than the limit."""
    held = []

    def hold_up():
        for child in () if held else psutil.Process().children(recursive=True):
            if child.status() != "zombie" and Path(child.cwd(), "running").exists():
                held.append(child)
        if held and held[-1]:
            for child in held:
                child.send_signal(signal.SIGSTOP)
            time.sleep(1)
            for child in held:
                child.send_signal(signal.SIGCONT)
            Path(held[0].cwd(), "running").unlink()
            held.append(None)

    monkeypatch.setattr(Sandbox, "on_wait", hold_up)
    program = "import os\nopen('running', 'w')\nwhile os.path.exists('running'): os.sched_yield()"
    assert run_python(program, seconds=0.8).passed and held


def test_memory_is_limited_and_the_program_cannot_raise_that(sandbox):
    # A mapping that is never touched takes no memory.
    lift = "import mmap, resource; resource.setrlimit(resource.RLIMIT_AS, (-1, -1))\n"
    assert run_python(lift + "mmap.mmap(-1, 2**29)").passed
    assert "Cannot allocate memory" in run_python(lift + "mmap.mmap(-1, 2**30)").reason


def test_output_and_disk_are_limited(sandbox):
    too_large = "over the limit of 16 MB for its output or a file"
    assert run_python("for _ in range(17): print('x' * 2**20)").reason == too_large
    assert run_python("open('a', 'w').truncate(17 * 2**20)").reason == too_large
    program = "for i in range(5): open(str(i), 'w').truncate(15 * 2**20)"
    assert run_python(program).reason == "over the disk limit of 64 MB"


def test_nothing_of_a_program_outlives_it_or_reaches_the_next(sandbox):
    first = """import math, os, threading, time
math.pi = os.environ['LEFT'] = '3'
open('note', 'w').write('x')
threading.Thread(target=time.sleep, args=[20], daemon=True).start()
print(os.getpid())"""
    assert not psutil.pid_exists(int(run_python(first).stdout))
    second = "import math, os; print(os.listdir(), math.pi > 3, os.getenv('LEFT'))"
    assert run_python(second).stdout == "[] True None\n"


def test_the_expected_values_are_nowhere_in_the_answers_process(sandbox):
    program = """import gc, os, re, sys
def find(_):
    seen, frame = [repr(gc.get_objects())], sys._getframe()
    while frame := frame.f_back:
        seen.append(repr(frame.f_locals))
    for file in range(32):
        try: seen.append(repr(os.pread(file, 10**5, 0)))
        except OSError: pass
    return sorted(set(re.findall(r'(?:given|hidden)-\\d+', ' '.join(seen))))"""
    ran = run_python(program, tests="assert find('given-1') == ['hidden-2']")
    assert ran.reason.endswith("got ['given-1']")


@pytest.mark.skipif(sys.platform != "linux", reason="needs libseccomp")
def test_a_sandbox_that_lets_the_test_program_out_is_refused(monkeypatch):
    monkeypatch.setattr(isolation, "confining", lambda *_: [])
    with pytest.raises(InputError, match=r"could read.*apt install.*grading\.sandbox=none"):
        Sandbox.proven("landlock", [])


def test_with_no_sandbox_a_program_reads_the_users_files(tmp_path, monkeypatch):
    monkeypatch.setattr(running, "defaults", GraderSettings(sandbox="none"))
    (file := tmp_path / "mine.txt").write_text("mine")
    assert run_python(f"print(open({str(file)!r}).read())").stdout == "mine\n"
