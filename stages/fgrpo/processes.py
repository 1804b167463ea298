"""Ending with the processes that this one works for. SIGKILL gives them no chance to say so."""

import os
import threading
import time
from collections.abc import Sequence
from contextlib import suppress

import psutil


def end_with(owners: Sequence[psutil.Process]) -> None:
    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while all(one.is_running() and one.status() != psutil.STATUS_ZOMBIE for one in owners):
                time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def end_with_caller() -> None:
    """The caller is the parent, or the parent of a shell."""
    try:
        parents = psutil.Process().parents()
        owners = parents[: 2 if parents and parents[0].name().endswith("sh") else 1]
        # A process starts in its parent's session, or leads its own. In any other, its parent
        # has died already, and the one seen here has adopted it.
        session = os.getsid(0)
        for child, owner in zip((os.getpid(), *(o.pid for o in owners)), owners, strict=False):
            if child == session:
                break
            if os.getsid(owner.pid) != session:
                os._exit(1)
    except (psutil.NoSuchProcess, ProcessLookupError):
        os._exit(1)
    end_with(owners)
