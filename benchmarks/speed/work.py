"""What every side of a benchmark is told, and how it takes its turns. Needs no fgrpo."""

import json
import os
import resource
import socket
import sys
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import psutil
import torch

CHANNEL = "FGRPO_BENCH_CHANNEL"


@dataclass(frozen=True)
class Work:
    model: str
    prompts: int
    """A step, or a rollout."""
    n: int
    max_new_tokens: int
    steps: int
    """Training steps a turn; 0 for a rollout."""
    peer_rows: int
    """The peer's batch: of its backward pass in training, and of `generate` in a rollout."""
    turns: int
    threads: int
    gpu: bool
    reward: str
    """A function in rewards.py."""
    episode_turns: int
    """The model's turns in an episode. All but the last call the tool in rewards.py."""
    problems: list[list[dict[str, Any]]]
    """For each turn: `prompt` (messages), `ids` and `answer`. Training repeats one list."""

    @staticmethod
    def load(folder: Path) -> "Work":
        return Work(**json.loads((folder / "work.json").read_text()))

    def save(self, folder: Path) -> None:
        (folder / "work.json").write_text(json.dumps(asdict(self)))


class Side:
    """One process, given a folder and its name. It runs straight through unless it is driven."""

    def __init__(self) -> None:
        self.folder, self.name = Path(sys.argv[1]).resolve(), sys.argv[2]
        self.work = Work.load(self.folder)
        torch.set_num_threads(self.work.threads)
        descriptor = os.environ.pop(CHANNEL, None)
        self._driver = socket.socket(fileno=int(descriptor)) if descriptor else None
        self._seconds: list[float] = []
        self._began, self._workers = 0.0, 0

    def start(self) -> None:
        self._wait()
        self._began = time.perf_counter()

    def stop(self) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self._seconds.append(time.perf_counter() - self._began)
        workers = sum(child.memory_info().rss for child in psutil.Process().children(True))
        self._workers = max(self._workers, workers)
        if len(self._seconds) == self.work.turns:
            self._wait()  # so that tidying up disturbs no other side

    def stepped(self, done: int) -> None:
        """For a trainer: call before the first step, and after each."""
        if done % self.work.steps == 0:
            if done:
                self.stop()
            if done < self.work.steps * self.work.turns:
                self.start()

    def report(self, **figures: list[float] | str) -> None:
        result = figures | {
            "seconds": self._seconds,
            "peak_gb": (_peak_bytes() + self._workers) / 1e9,
            "threads": torch.get_num_threads(),
        }
        (self.folder / f"{self.name}.json").write_text(json.dumps(result))
        print(json.dumps(result))

    def _wait(self) -> None:
        if self._driver:
            self._driver.send(b".")
            if not self._driver.recv(1):
                sys.exit("The benchmark that started this process has ended.")


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, ru_maxrss starts from the parent's size.
    return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
