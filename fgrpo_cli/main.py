"""The entry point: the commands, and the exit status of each kind of failure."""

import gc
import os
import signal
import sys
from importlib import import_module
from typing import Annotated

import typer

from fgrpo.errors import DryRunEnded, InputError, JobError, explained
from fgrpo.startup import tune_process

_COMMANDS = (
    "init run sweep status check prepare train rollout eval compare power drift inspect advise "
    "tail-miss simulate clean join plan"
)
"""In the order of `--help`. Each is a function in the module of its name."""
_PATH_ERRORS = (
    FileExistsError,
    FileNotFoundError,
    IsADirectoryError,
    NotADirectoryError,
    PermissionError,
)

app = typer.Typer(
    help="Train with F-GRPO, measure pass@k, and test whether a difference is real.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in _COMMANDS.split():
    name = "evaluate" if command == "eval" else command.replace("-", "_")
    app.command(command)(getattr(import_module(f"fgrpo_cli.commands.{name}"), name))


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"fgrpo {version('fgrpo')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Print the version."
        ),
    ] = False,
) -> None:
    pass


def main() -> None:
    tune_process()
    os.environ.setdefault("DVC_NO_ANALYTICS", "1")
    if "DVC_STAGE" in os.environ:
        from fgrpo.processes import end_with_caller

        end_with_caller()
    try:
        with explained():
            app(prog_name="fgrpo")
    except DryRunEnded:
        pass
    except _PATH_ERRORS as error:
        path = error.filename2 or error.filename
        cause = f"{path}: {error.strerror}" if path else error
        _fail(error, f"{cause}. Check the path and its permissions.", 2)
    except (InputError, JobError, OSError) as error:
        _fail(error, str(error), 2 if isinstance(error, InputError) else 1)
    finally:
        # Exit handlers would swallow a Ctrl-C, and DVC would go on to the next job.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        gc.freeze()


def _fail(error: Exception, message: str, status: int) -> None:
    from fgrpo_cli.output.console import say_error

    say_error(message, error)
    sys.exit(status)
