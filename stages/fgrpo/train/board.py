"""A run's curves and a few of its responses, for TensorBoard."""

import time
from pathlib import Path
from textwrap import indent
from typing import Any

from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from fgrpo.files import remove

_TEXT_STEPS, _TEXT_LENGTH = 10, 4000
_FLUSH_SECONDS = 2
"""A flush waits for the disk, which takes as long as a step of a small model."""


class Board:
    def __init__(self, folder: Path) -> None:
        """Starts afresh, since the folder may hold a run with other settings."""
        remove(folder)
        folder.mkdir(parents=True, exist_ok=True)
        (folder.parent / ".gitignore").write_text("*\n")
        self._writer = EventsWriter(str(folder.resolve() / "events"))
        # A TensorBoard that is open forgets what it has read.
        self._writer.write_event(Event(step=0, session_log=SessionLog(status=SessionLog.START)))
        self._flushed_at = 0.0

    def add(self, line: dict[str, Any]) -> None:
        """One line of the run's log."""
        event = Event(wall_time=time.time(), step=line["step"])
        for name, value in line["metrics"].items():
            if value is not None:
                event.summary.value.add(tag=name, simple_value=value)
        if line["step"] == 1 or line["step"] % _TEXT_STEPS == 0:
            text = "\n\n".join(
                f"{one['problem_id']}, reward {one['reward']:g}:\n{_shortened(one['text'])}"
                for one in line["samples"]
            )
            # TensorBoard reads Markdown, in which an indented block stays text.
            block = indent("\n".join(text.splitlines()), "    ")
            event.summary.MergeFrom(summary.text("responses", block))
        self._writer.write_event(event)
        if time.time() - self._flushed_at >= _FLUSH_SECONDS:
            self._writer.flush()
            self._flushed_at = time.time()

    def close(self) -> None:
        self._writer.close()


def _shortened(text: str) -> str:
    half = _TEXT_LENGTH // 2
    return text if len(text) <= _TEXT_LENGTH else f"{text[:half]} [...] {text[-half:]}"
