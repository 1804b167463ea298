"""The traceback that a failed job leaves behind."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fgrpo import layout
from fgrpo.errors import InputError, JobError, describe, explained, full_traceback


@contextmanager
def logged(root: Path, job: str) -> Iterator[None]:
    """Any failure leaves as an InputError or a JobError that names its log."""
    log = root.resolve() / layout.WORK / "logs" / f"{job}.log"
    log.unlink(missing_ok=True)
    try:
        with explained():
            yield
    except Exception as error:
        message = describe(error)
        with suppress(OSError):  # the disk may be full
            log.parent.mkdir(parents=True, exist_ok=True)
            log.write_text(full_traceback(error), errors="backslashreplace")
            message += f"\nThe traceback is in {log}"
        raise (InputError if isinstance(error, InputError) else JobError)(message) from error
