"""Killing a command again and again, at moments counted in files and not in seconds."""

import os
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from commands import ACTIVE, BIN, fgrpo
from fgrpo import layout


def _kill_jobs(command):
    jobs = []
    while not jobs and command.poll() is None:  # DVC has none while it stores a result
        jobs = psutil.Process(command.pid).children()
    for job in jobs:
        with suppress(psutil.NoSuchProcess):
            job.kill()


BLOWS = {
    "kill -9 the command": lambda command: command.kill(),
    "kill -9 its jobs": _kill_jobs,
    "kill -9 both": lambda command: os.killpg(command.pid, signal.SIGKILL),
    "Ctrl-C": lambda command: os.killpg(command.pid, signal.SIGINT),
}


def under_fire(folder, turns, rng, most_files):
    """Each turn's command runs until up to `most_files` new files have appeared, and gets its blow.

    Yields each turn that stopped its command, and ends with the work done.
    """
    seen, log = _files(folder), folder.with_suffix(".log")
    for line, blow in turns:
        enough = len(seen) + rng.randint(1, most_files)
        program, *arguments = line.split()
        with log.open("w") as output:
            command = subprocess.Popen(
                [BIN / program, *arguments],
                cwd=folder,
                env=ACTIVE,
                stdout=output,
                stderr=output,
                start_new_session=True,
                # A test runner in the background hands down SIGINT as ignored.
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )
        struck = False
        while (status := command.poll()) is None:
            time.sleep(0.02)
            seen |= _files(folder)
            if len(seen) >= enough:  # again later, if this meets only an idle worker
                with suppress(ProcessLookupError):
                    BLOWS[blow](command)
                struck, enough = True, len(seen) + most_files
        assert_no_process_in(folder)
        said = log.read_text()
        assert struck or status == 0, said
        # Python prints one for a Ctrl-C that comes while it starts.
        assert said.count("Traceback") <= said.count("\nKeyboardInterrupt"), said
        if status == 0:
            return
        seen |= _files(folder)
        yield line, blow
    fgrpo("run", cwd=folder)


def assert_no_process_in(folder):
    _wait_out(lambda: [p for p in psutil.process_iter(["cwd"]) if p.info["cwd"] == str(folder)])


def assert_ended(processes):
    _wait_out(lambda: [process for process in processes if _lives(process)])


def _lives(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _wait_out(find):
    for _ in range(600):
        if not (found := find()):
            return
        time.sleep(0.05)
    raise AssertionError([process.cmdline() for process in found])


def results(folder):
    files = [file for made in layout.MADE for file in (folder / made).rglob("*") if file.is_file()]
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def differing(one, other):
    ours, theirs = results(one), results(other)
    return {name for name in ours | theirs if ours.get(name) != theirs.get(name)}


def _files(folder):
    """DVC's lock files and temporary files have new names in every round."""
    return {
        Path(parent, name)
        for parent, _, names in os.walk(folder)
        for name in names
        if ".dvc/tmp" not in parent and not name.endswith(".tmp")
    }
