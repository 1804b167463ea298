"""Keeping one process for each side, and letting one work at a time."""

import json
import os
import socket
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from work import CHANNEL, Work

from fgrpo.startup import OPENMP_ENV

Result = dict[str, Any]
PEER_SIDES = ("trl", "generate", "vllm")


class _Process:
    def __init__(self, python: str, name: str, folder: Path, threads: int) -> None:
        self._name, self._log = name, folder / f"{name}.log"
        kind = name.partition("_")[0]
        script = Path(__file__).with_name(f"side_{kind}.py")
        self._channel, theirs = socket.socketpair()
        env = os.environ | {CHANNEL: str(theirs.fileno()), "OMP_NUM_THREADS": str(threads)}
        env.pop("THP_MEM_ALLOC_ENABLE", None)  # importing fgrpo set it, and a peer has its defaults
        if kind not in PEER_SIDES:
            env = OPENMP_ENV | env  # as in a job's process
        with theirs, self._log.open("w") as log:
            self.process = subprocess.Popen(
                [python, script, folder, name],
                env=env,
                pass_fds=[theirs.fileno()],
                stdout=log,
                stderr=log,
            )

    def until_idle(self) -> None:
        if not self._channel.recv(1):
            self._fail()

    def take_turn(self) -> None:
        self._channel.send(b".")
        self.until_idle()

    def finish(self) -> Result:
        self._channel.send(b".")
        if self.process.wait():
            self._fail()
        result: Result = json.loads(self._log.with_suffix(".json").read_text())
        return result

    def end(self) -> None:
        self.process.kill()
        self.process.wait()
        self._channel.close()

    def _fail(self) -> None:
        output = self._log.read_text()[-4000:]
        sys.exit(f"{output}\nThe {self._name} side ended with status {self.process.wait()}.")


def alone(python: str, name: str, folder: Path, work: Work) -> Result:
    """All of one side's turns, with no other side in memory."""
    print(f"{folder.name}: {name}", file=sys.stderr)
    side = _Process(python, name, folder, work.threads)
    try:
        side.until_idle()
        for _ in range(work.turns):
            side.take_turn()
        return side.finish()
    finally:
        side.end()


def alternate(pythons: dict[str, str], folder: Path, work: Work) -> dict[str, Result]:
    """`pythons` has the interpreter of each side."""
    with ExitStack() as stack:
        sides = {}
        for name, python in pythons.items():
            sides[name] = _Process(python, name, folder, work.threads)
            stack.callback(sides[name].end)
        for side in sides.values():
            side.until_idle()
        for turn in range(work.turns):
            print(f"{folder.name}: turn {turn + 1} of {work.turns}", file=sys.stderr)
            # Every other turn goes backwards, so that a drifting machine favours no side.
            for side in list(sides.values())[:: -1 if turn % 2 else 1]:
                side.take_turn()
        results = {name: side.finish() for name, side in sides.items()}
    for name, result in results.items():
        if result["threads"] != work.threads:
            sys.exit(f"The {name} side used {result['threads']} threads, not {work.threads}.")
        if set(result.get("episode_turns", ())) - {work.episode_turns}:
            sys.exit(f"The {name} side's episodes had {result['episode_turns']} turns on average.")
    if len({tuple(result["prompt_tokens"]) for result in results.values()}) > 1:
        sys.exit(f"The sides of {folder.name} were given different prompts: {results}")
    return results
