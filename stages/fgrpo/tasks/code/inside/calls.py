"""Tests in one process calling an answer in another. Only plain data passes between them.

Any other object stays with the answer, and the tests get a handle that equals nothing else.
"""

import builtins
import json
import os
import reprlib
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from fractions import Fraction
from types import ModuleType
from typing import Any, BinaryIO, NoReturn

KNOWN = {k.__name__: k for k in (Counter, OrderedDict, defaultdict, deque, Decimal, Fraction)}
"""Tests may use these without importing them, and never get the answer's own."""
_LISTED = {kind.__name__: kind for kind in (list, tuple, set, frozenset, deque, bytes, bytearray)}
_MAPPED = {kind.__name__: kind for kind in (Counter, OrderedDict, dict)}
_SPELT = {kind.__name__: kind for kind in (complex, Decimal, Fraction)}
_TYPES = {kind.__name__: kind for kind in (bool, int, float, str)} | _LISTED | _MAPPED | _SPELT
_ACTIONS: dict[str, Callable[..., Any]] = {
    "call": lambda function, args, kwargs: function(*args, **kwargs),
    "item": lambda holder, key: holder[key],
    "next": lambda iterator: [item for _, item in zip([0], iterator, strict=False)],
    **{action.__name__: action for action in (getattr, setattr, iter, bool, len)},
}


def encode(value: Any, other: Callable[[Any], int]) -> Any:
    """A subclass becomes its base. `other` numbers the objects that are not plain."""
    if value is None or isinstance(value, int | float | str):
        return value
    for name, kind in (*_LISTED.items(), *_MAPPED.items(), *_SPELT.items()):
        if isinstance(value, kind) and name in _SPELT:
            return [name, str(value)]
        if isinstance(value, kind):
            items: Any = value.items() if isinstance(value, dict) else value
            return [name, [encode(item, other) for item in items]]
    if isinstance(value, type) and value in _TYPES.values():
        return ["type", value.__name__]
    if isinstance(value, range):
        return ["range", [value.start, value.stop, value.step]]
    if isinstance(value, type({}.keys()) | type({}.items())):
        return ["items" if isinstance(value, type({}.items())) else "keys", encode([*value], other)]
    if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.ndarray | numpy.generic):
        listed = encode(value.tolist(), other)
        return ["array", listed] if isinstance(value, numpy.ndarray) else listed
    return ["handle", other(value)]


def decode(data: Any, other: Callable[[int], Any]) -> Any:
    if not isinstance(data, list):
        return data
    name, content = data
    if name in _SPELT:
        return _SPELT[name](str(content))
    if name in _LISTED or name in _MAPPED:
        items = [decode(item, other) for item in content]
        return _LISTED[name](items) if name in _LISTED else _MAPPED[name](dict(items))
    if name == "type":
        return _TYPES[content]
    if name == "range":
        return range(*content)
    if name == "handle":
        return other(int(content))
    items = decode(content, other)
    if name == "array":
        return __import__("numpy").array(items)
    return dict(items).items() if name == "items" else dict.fromkeys(items).keys()


def _send(line: int, data: Any) -> None:
    rest = memoryview(json.dumps(data).encode() + b"\n")
    while rest:
        rest = rest[os.write(line, rest) :]


def _reader(line: int) -> BinaryIO:
    return os.fdopen(line, "rb", closefd=False)


def answer(module: ModuleType, line: int) -> None:
    """Serves the tests' requests until it is ended."""
    held: list[Any] = [module]

    def hold(value: Any) -> int:
        held.append(value)
        return len(held) - 1

    for request in _reader(line):
        action, *given = decode(json.loads(request), held.__getitem__)
        try:
            result = _ACTIONS[action](*given)
            sys.stdout.flush()
            # A function that returns nothing is there to change its arguments.
            changed = given[1] if action == "call" and result is None else ()
            _send(line, encode([None, result, changed], hold))
        except Exception as error:
            kind = next(k for k in type(error).__mro__ if k.__module__ == "builtins")
            _send(line, encode([kind.__name__, str(error), ()], hold))


class Handle:
    """An object in the answer's process."""

    def __init__(self, number: int) -> None:
        vars(self)["__number__"] = number

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return JUDGE.ask("call", self, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):  # libraries look for hooks, and would pass expected values
            raise AttributeError(name)
        return JUDGE.ask("getattr", self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        JUDGE.ask("setattr", self, name, value)

    def __getitem__(self, key: Any) -> Any:
        return JUDGE.ask("item", self, key)

    def __iter__(self) -> Any:
        return JUDGE.ask("iter", self)

    def __next__(self) -> Any:
        return next(iter(JUDGE.ask("next", self)))

    def __bool__(self) -> bool:
        return bool(JUDGE.ask("bool", self))

    def __len__(self) -> int:
        return int(JUDGE.ask("len", self))

    def __repr__(self) -> str:
        return "an object, not plain data"


class _Judge:
    """Runs the tests. Its output is a line for each event, so that a kill loses none."""

    def run(self, job: dict[str, Any], line: int) -> NoReturn:
        self._line, self._replies, self._report = line, _reader(line), os.dup(1)
        self._every_test, self._last = job["every_test"], list[Any]()
        os.dup2(2, 1)
        names = {"__name__": "tests", "__test__": self._test, **KNOWN}
        with suppress(Exception):  # helpers that the tests use come from the problem
            exec(job["stub"], names)
        try:
            names |= {name: __import__(name) for name in job["modules"]}
            for name in job["names"]:
                try:
                    names[name] = self.ask("getattr", Handle(0), name)
                except AttributeError:
                    self._end("failed", f"the program does not define {name}")
            exec(job["tests"], names)
        except BaseException as error:
            self._end("failed", self._cause(error))
        self._end("done")

    def ask(self, action: str, *given: Any) -> Any:
        request = encode([action, *given], self._number)
        try:
            _send(self._line, request)
            error, result, changed = decode(json.loads(self._replies.readline()), Handle)
            for ours, theirs in zip(given[1] if action == "call" else (), changed, strict=False):
                if isinstance(ours, list | dict | set) and result is None:
                    ours.clear()
                    (ours.extend if isinstance(ours, list) else ours.update)(theirs)
            kind = error and getattr(builtins, error)
        except Exception:
            self._end("lost")
        if error:
            # StopIteration would quietly end a test's loop.
            usual = isinstance(kind, type) and issubclass(kind, Exception)
            raise (kind if usual and kind is not StopIteration else RuntimeError)(str(result))
        if action == "call":
            self._last = [result]
        return result

    @contextmanager
    def _test(self, index: int) -> Iterator[None]:
        _send(self._report, ["began", index])
        try:
            yield
        except Exception as error:
            _send(self._report, ["failed", self._cause(error)])
            if not self._every_test:
                self._end("done")
        else:
            _send(self._report, ["passed", index])

    def _cause(self, error: BaseException) -> str:
        if isinstance(error, ImportError) and error.name:  # the answer's errors have no such name
            self._end("fault", f"the tests import {error.name}. List it under `packages`")
        if isinstance(error, AssertionError):
            return f"got {reprlib.repr(self._last[0])}" if self._last else "failed"
        return f"{type(error).__name__}: {error}".removesuffix(": ")[:200]

    def _number(self, value: Any) -> int:
        if type(value) is not Handle:
            self._end("fault", f"a test passes a {type(value).__name__}, which is not plain data")
        return int(vars(value)["__number__"])

    def _end(self, *event: Any) -> NoReturn:
        """No `except` in a test can catch this."""
        _send(self._report, event)
        os._exit(0)


JUDGE = _Judge()
