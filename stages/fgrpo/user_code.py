"""A function in one of the user's files, named as `file.py:function`."""

import sys
from collections.abc import Callable
from importlib.machinery import (
    EXTENSION_SUFFIXES,
    ExtensionFileLoader,
    FileFinder,
    SourceFileLoader,
)
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from fgrpo.errors import InputError, suggest
from fgrpo.files import user_path


class _Source(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec")


_LOADERS = ((ExtensionFileLoader, EXTENSION_SUFFIXES), (_Source, [".py"]))


def file_of(reference: str) -> str:
    return reference.rpartition(":")[0]


def checked_reference(reference: str) -> str:
    """A validator for settings. It reads no file."""
    if not (file_of(reference) and reference.rpartition(":")[2].isidentifier()):
        raise ValueError(f"must look like my_file.py:function, not {reference!r}")
    return reference


def load_function(reference: str, root: Path) -> Callable[..., Any]:
    """Runs the file, which can import its neighbours."""
    file, _, name = reference.rpartition(":")
    path = (root / user_path(file)).resolve()
    module = ModuleType(f"fgrpo_user_{path.stem}")
    module.__file__, sys.modules[module.__name__] = str(path), module
    sys.path.append(str(path.parent))
    # Python's bytecode cache misses a quick edit, so the neighbours are read as source too.
    sys.path_importer_cache[str(path.parent)] = FileFinder(str(path.parent), *_LOADERS)
    try:
        exec(compile(path.read_bytes(), path, "exec"), vars(module))
    except (Exception, SystemExit) as error:
        raise InputError(f"{file} does not load: {type(error).__name__}: {error}") from error
    functions: dict[str, Callable[..., Any]] = {
        k: v for k, v in vars(module).items() if callable(v)
    }
    if name not in functions:
        raise InputError(f"{file} has no function called '{name}'. {suggest(name, functions)}")
    return functions[name]
