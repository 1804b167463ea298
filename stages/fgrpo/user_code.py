"""Loading and calling a function in one of the user's files, named as `file.py:function`."""

import asyncio
import builtins
import importlib
import inspect
import os
import pkgutil
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, wraps
from importlib.machinery import ExtensionFileLoader, ModuleSpec, SourceFileLoader
from pathlib import Path
from threading import Lock
from types import CodeType, ModuleType
from typing import Any

from fgrpo.errors import InputError, suggest, without_key
from fgrpo.files import user_path
from fgrpo.user_inputs.recorder import Recorder, is_installed


def file_of(reference: str) -> str:
    return reference.rpartition(":")[0]


def checked_reference(reference: str) -> str:
    """A validator for settings. It reads no file."""
    if not (file_of(reference) and reference.rpartition(":")[2].isidentifier()):
        raise ValueError(f"must look like my_file.py:function, not {reference!r}")
    return reference


class UserFile:
    """A file that has been run afresh, with its own copy of each user's module that it imports."""

    def __init__(self, file: str, root: Path) -> None:
        self._file, root = file, root.resolve()
        path = root / user_path(file)
        path = path.resolve() if path.is_symlink() or ".." in path.parts else path
        # What lies beside a file that is named relative to the workspace moves along with it.
        near = Path(os.path.commonpath([root, os.path.normpath(root / file)]))
        home = root if user_path(file).is_absolute() else near
        self._module = module = ModuleType(f"fgrpo_user_{path.stem}")
        module.__file__ = str(path)
        self._imports = _PrivateImports(module, path.parent, root, home)
        try:
            with self._imports.active():
                exec(compile(path.read_bytes(), path, "exec"), vars(module))
        except (Exception, SystemExit) as error:
            cause = without_key(f"{type(error).__name__}: {error}")
            raise InputError(f"{file} does not load: {cause}") from error

    def find(self, name: str, kind: str = "function") -> Callable[..., Any]:
        found: dict[str, Callable[..., Any]] = {
            key: value for key, value in vars(self._module).items() if callable(value)
        }
        if name not in found:
            raise InputError(f"{self._file} has no {kind} called '{name}'. {suggest(name, found)}")
        return found[name]

    def bound(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """A function or method of this file, made to run with the file's modules, and awaited."""

        @wraps(function, updated=())
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._imports.active():
                return awaited(function(*args, **kwargs))

        return call


def load_function(reference: str, root: Path) -> Callable[..., Any]:
    file = UserFile(file_of(reference), root)
    return file.bound(file.find(reference.rpartition(":")[2]))


def is_async(function: Callable[..., Any]) -> bool:
    """Whether a function, or one that it wraps, is defined with `async def`."""
    inner = inspect.unwrap(function, stop=inspect.iscoroutinefunction)
    return inspect.iscoroutinefunction(inner) or inspect.iscoroutinefunction(type(inner).__call__)


@cache
def _event_loop() -> asyncio.AbstractEventLoop:
    """The one loop of users' coroutines, since a client that they share belongs to its loop."""
    loop = asyncio.new_event_loop()
    loop.set_default_executor(ThreadPoolExecutor(1024))  # `to_thread` has only 4 more than cores
    return loop


def awaited(result: Any) -> Any:
    """A coroutine's result, or any other value as it is. Another thread may be running the loop."""
    if not inspect.iscoroutine(result):
        return result
    if (loop := _event_loop()).is_running():
        return asyncio.run_coroutine_threadsafe(result, loop).result()
    return loop.run_until_complete(result)


class _PrivateImports:
    """One loaded file's search path and modules, which Python sees only while its code runs.

    Installed packages are shared. So two files may each import a `utils.py` of their own.
    """

    def __init__(self, module: ModuleType, folder: Path, root: Path, home: Path) -> None:
        importlib.invalidate_caches()
        self._folder, self._root, self._home = folder, root, home
        self._import = builtins.__import__
        self._path = sorted([str(folder), *sys.path], key=lambda entry: not is_installed(entry))
        self._modules = {module.__name__: module}
        # The calling program may have imported another file with a neighbour's name.
        neighbours = {found.name for found in pkgutil.iter_modules([str(folder)])} - {"__main__"}
        self._names = {module.__name__} | {
            name
            for name, loaded in list(sys.modules.items())
            if name.partition(".")[0] in neighbours and _is_users(getattr(loaded, "__spec__", None))
        }
        self._calls, self._counting, self._entered = 0, Lock(), ExitStack()

    @contextmanager
    def active(self) -> Iterator[None]:
        """Calls may overlap: the first swaps the modules in, and the last swaps them out."""
        with self._counting:
            if not self._calls:
                self._entered.enter_context(self._swapped_in())
            self._calls += 1
        try:
            yield
        finally:
            with self._counting:
                self._calls -= 1
                if not self._calls:
                    self._entered.close()

    @contextmanager
    def _swapped_in(self) -> Iterator[None]:
        hidden = self._take_out()
        outer = sys.path, builtins.__import__
        sys.modules.update(self._modules)
        sys.meta_path.insert(0, self)
        sys.path, vars(builtins)["__import__"] = self._path, self._recorded_import
        try:
            with Recorder.watching(self._root, self._home):
                yield
        finally:
            self._path, self._modules = sys.path, self._take_out()
            sys.path, builtins.__import__ = outer
            sys.meta_path.remove(self)
            sys.modules.update(hidden)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Finds a module as Python would, and notes whether it is one of the user's."""
        found = (f.find_spec(name, path, target) for f in sys.meta_path if f is not self)
        spec, top = next(filter(None, found), None), name.partition(".")[0]
        if not (spec and _is_users(spec)):
            _note_package(top if spec else "")
        elif isinstance(spec.loader, ExtensionFileLoader):  # it cannot be loaded twice
            sys.audit("open", spec.origin, "rb", os.O_RDONLY)
        elif top == name or top in self._names:
            self._names.add(name)
            if type(spec.loader) is SourceFileLoader:
                spec.loader = _SourceLoader(name, spec.loader.path)
        return spec

    def _recorded_import(self, name: str, *args: Any, **kwargs: Any) -> ModuleType:
        """Sees also what `find_spec` does not: a package that was loaded before, or a failure."""
        top = name.partition(".")[0]
        own = sys._getframe(1).f_globals.get("__name__") in self._names
        try:
            return self._import(name, *args, **kwargs)
        except ModuleNotFoundError:
            if own and top not in sys.modules:  # creating it would change what the code does
                sys.audit("open", str(self._folder / f"{top}.py"), "rb", os.O_RDONLY)
            raise
        finally:
            if own and top in sys.modules and top not in self._names:
                _note_package(top)

    def _take_out(self) -> dict[str, ModuleType]:
        return {name: sys.modules.pop(name) for name in self._names if name in sys.modules}


class _SourceLoader(SourceFileLoader):
    """Reads the source itself, since Python's bytecode cache misses a quick edit."""

    def get_code(self, fullname: str) -> CodeType:
        return compile(self.get_data(self.path), self.path, "exec")


def _is_users(spec: ModuleSpec | None) -> bool:
    if spec is None:
        return False
    places = [str(spec.origin)] if spec.has_location else spec.submodule_search_locations
    return bool(places) and not any(map(is_installed, places or ()))


def _note_package(module: str) -> None:
    if module and module != "fgrpo" and module not in sys.stdlib_module_names:
        sys.audit("fgrpo.import", module)
