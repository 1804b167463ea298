"""Users' tools and environments behind one interface. This runs in an environment's process."""

import inspect
import json
import math
import os
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy.random

from fgrpo.errors import InputError, suggest, without_key
from fgrpo.formats.problems import PYTHON_TOOL, Chat, Setup
from fgrpo.formats.record import column_key
from fgrpo.formats.transcripts import ERROR
from fgrpo.tasks.code.running import run_python
from fgrpo.user_code import UserFile, file_of

Call = dict[str, Any]
"""A tool's `name` with its `arguments`, or the `error` that says why a call could not be read."""
Action = str | list[Call] | None
"""A turn's text for an environment in gym style, or else its calls. None ends the episode."""
Tools = Mapping[str, Callable[..., Any]]

MAX_OBSERVATION, MAX_OUTPUT = 2**20, 4000
"""Characters: an observation over the first fails its episode, and `python` keeps the second."""


class Step(NamedTuple):
    messages: Chat
    done: bool
    reward: float | None = None
    """The whole episode's, so far."""
    tool_errors: int = 0


class SandboxError(Exception):
    """A failure that the model did not cause, and so is not told of."""


def python(code: str) -> str:
    """Runs a Python program, and gives what it prints. Nothing is kept from one call to the next.

    Args:
        code: The program.
    """
    if not isinstance(code, str):
        raise TypeError("code must be a string")
    try:
        ran = run_python(code)
    except OSError as error:
        raise SandboxError(error) from error
    out, half = ran.stdout, MAX_OUTPUT // 2
    if len(out) > MAX_OUTPUT:
        out = f"{out[:half]}\n[{len(out) - MAX_OUTPUT:,} characters left out]\n{out[-half:]}"
    if not ran.passed:
        raise RuntimeError(f"{ran.reason}\n{out}".strip())
    return out


class UserCode:
    """A data set's tools, and the class of its environment."""

    def __init__(self, setup: Setup, root: Path) -> None:
        load = cache(lambda reference: UserFile(reference, root))
        self.tools: dict[str, Callable[..., Any]] = {}
        for tool in setup.tools:
            file, name = file_of(tool), tool.rpartition(":")[2]
            found = python if tool == PYTHON_TOOL else load(file).bound(load(file).find(name))
            self.tools[name] = found
        self.name = setup.environment
        if self.name:
            self.file = load(file_of(self.name))
            self.make = self.file.bound(self.file.find(self.name.rpartition(":")[2], "class"))


class Environment:
    """One episode. With no class of the user's, it only runs the tools."""

    def __init__(self, code: UserCode, seed: int) -> None:
        self._code, self._seed, self._total = code, seed, 0.0
        self._generators: tuple[Any, Any] | None = None
        self._methods: Tools = {}
        if code.name:
            with self._own_randomness():
                made = code.make()
            names = (name for name, _ in inspect.getmembers(type(made), inspect.isfunction))
            public = (name for name in names if not name.startswith("_"))
            self._methods = {name: code.file.bound(getattr(made, name)) for name in public}
        self.takes_text = "step" in self._methods
        self.scores = self.takes_text or "get_reward" in self._methods
        own = {k: f for k, f in self._methods.items() if k not in ("reset", "get_reward")}
        self._tools = code.tools | ({} if self.takes_text else own)

    def describe(self) -> dict[str, Any]:
        """Its style, whether it gives rewards, and its tools as chat templates take them."""
        if self._code.name and "reset" not in self._methods:
            raise InputError(f"{self._code.name} has no method `reset`.")
        if self.takes_text and self._tools:
            raise InputError(f"{self._code.name} has `step`, so it takes text, and no tools.")
        if not (self.takes_text or self._tools):
            raise InputError(f"{self._code.name} needs a method `step`, or methods that are tools.")
        schemas = [_schema(name, tool) for name, tool in self._tools.items()]
        return {"takes_text": self.takes_text, "scores": self.scores, "tools": schemas}

    def reset(self, row: Mapping[str, Any]) -> str:
        """The first observation. `reset` gets the seed and the columns that it names."""
        if not (reset := self._methods.get("reset")):
            return ""
        named = inspect.signature(reset).parameters.values()
        offered = {column_key(name): value for name, value in row.items()} | {"seed": self._seed}
        given = dict(row) if any(p.kind is p.VAR_KEYWORD for p in named) else {}
        for p in (p for p in named if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)):
            if column_key(p.name) in offered:
                given[p.name] = offered[column_key(p.name)]
            elif p.default is p.empty:
                raise InputError(
                    f"{self._code.name}: reset asks for `{p.name}`. There is only: "
                    f"{', '.join(dict.fromkeys([*row, 'seed']))}."
                )
        with self._own_randomness():
            said = reset(**given)
        return _text(said[0] if isinstance(said, tuple) else said)

    def step(self, action: Action, last: bool) -> Step:
        """`last` says that the model has no further turn."""
        with self._own_randomness():
            if self.takes_text:
                step = self._answer(action) if isinstance(action, str) else Step([], True)
                step = step._replace(done=step.done or last, reward=self._total)
                if step.done and (close := self._methods.get("close")):
                    close()
                return step
            results = [self._run(call) for call in action] if isinstance(action, list) else []
            done = last or not results
            reward = self._number(self._methods["get_reward"]()) if done and self.scores else None
            return Step([m for m, _ in results], done, reward, sum(bad for _, bad in results))

    def _answer(self, text: str) -> Step:
        result = self._methods["step"](text)
        if not isinstance(result, tuple | list) or len(result) not in (4, 5):
            raise InputError(
                f"{self._code.name}: step must return (observation, reward, terminated, "
                "truncated, info)."
            )
        self._total += self._number(result[1])
        return Step([{"role": "user", "content": _text(result[0])}], any(result[2:-1]))

    def _run(self, call: Call) -> tuple[dict[str, Any], bool]:
        """A call's result, and whether that is an error."""
        name, error = call.get("name", "unknown"), call.get("error")
        if not error and name not in self._tools:
            error = f"There is no tool called '{name}'. {suggest(name, self._tools)}"
        try:
            result = None if error else self._tools[name](**call["arguments"])
        except (SandboxError, InputError):
            raise
        except Exception as raised:
            error = f"{raised}" if name == PYTHON_TOOL else f"{type(raised).__name__}: {raised}"
        content = _text(f"{ERROR}{error}" if error else "None" if result is None else result)
        return {"role": "tool", "name": name, "content": content}, bool(error)

    def _number(self, reward: Any) -> float:
        if not hasattr(reward, "__float__") or not math.isfinite(reward):
            shown = without_key(repr(reward))[:80]
            raise InputError(f"{self._code.name} gave the reward {shown}. It must be a number.")
        return float(reward)

    @contextmanager
    def _own_randomness(self) -> Iterator[None]:
        """Episodes share a process, so each has its own state of the global generators."""
        if self._generators:
            random.setstate(self._generators[0])
            numpy.random.set_state(self._generators[1])
        else:
            random.seed(self._seed % 2**32)
            numpy.random.seed(self._seed % 2**32)
        yield
        self._generators = random.getstate(), numpy.random.get_state()


def _schema(name: str, tool: Callable[..., Any]) -> dict[str, Any]:
    if "transformers" not in sys.modules:  # it would take seconds to import torch, for nothing
        sys.modules.setdefault("torch", cast(Any, None))
        os.environ["TRANSFORMERS_NO_ADVISORY_WARNINGS"] = "1"  # "PyTorch was not found"
    from transformers.utils.chat_template_utils import get_json_schema

    try:
        schema: dict[str, Any] = get_json_schema(inspect.unwrap(tool))
    except Exception as error:  # transformers has a class of its own for each cause
        raise InputError(
            f"The tool {name} needs type hints, and a docstring with `Args:`. {error}"
        ) from None
    schema["function"]["name"] = name
    return schema


def _text(value: Any) -> str:
    if isinstance(value, dict | list):
        value = json.dumps(value, ensure_ascii=False, default=str)
    if len(text := "" if value is None else str(value)) > MAX_OBSERVATION:
        raise OverflowError(f"an observation of {len(text):,} characters is over the limit")
    return without_key(text).encode(errors="replace").decode()
