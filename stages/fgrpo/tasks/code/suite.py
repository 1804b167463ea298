"""Tests that are written as Python: which statements are tests, and what they need of an answer."""

import ast
import builtins
import sys
import warnings
from functools import lru_cache
from textwrap import dedent
from types import CodeType
from typing import NamedTuple

from fgrpo.tasks.code.inside.calls import KNOWN

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
UNREADABLE = (SyntaxError, ValueError, RecursionError, MemoryError)
"""What compiling a text may raise."""


class Suite(NamedTuple):
    code: CodeType
    """The tests, each inside `with __test__(index)`."""
    tests: list[str]
    names: list[str]
    """Those that the answer must define."""
    modules: list[str]
    """The standard modules that the tests use without importing them."""
    has_helpers: bool
    """Whether the tests use names that the problem's own code may define."""


def parsed(source: str) -> ast.Module:
    with warnings.catch_warnings(action="ignore"):
        compile(tree := ast.parse(source), "program.py", "exec")
    return tree


@lru_cache(maxsize=256)
def read_suite(source: str, entry_point: str = "", setup: str = "") -> Suite:
    """With an entry point, a function `check` is called with it, and its statements are tests."""
    before, tree = parsed(setup), parsed(source)
    check = next((s for s in tree.body if getattr(s, "name", "") == "check"), None)
    nodes = [*ast.walk(before), *ast.walk(tree)]
    used = dict.fromkeys(n.id for n in nodes if isinstance(n, ast.Name))
    bound = set(map(_bound_by, nodes))
    free = [name for name in used if name not in bound]
    owners = {getattr(n.value, "id", "") for n in nodes if isinstance(n, ast.Attribute)}
    modules = [name for name in free if name in owners and name in sys.stdlib_module_names]
    names = [n for n in free if n not in (*modules, *KNOWN) and not hasattr(builtins, n)]
    has_helpers = bool(set(names) - {entry_point})
    # The function that is asked for may have a built-in's name, such as `sum`.
    called = (getattr(n.func, "id", "") for n in nodes if isinstance(n, ast.Call))
    names = [entry_point] if entry_point else names or [n for n in called if n in free][:1]
    tests: list[str] = []

    def marked(statement: ast.stmt) -> ast.stmt:
        if not _is_test(statement, {*names, "candidate"}):
            return statement
        guard = ast.Call(ast.Name("__test__", ast.Load()), [ast.Constant(len(tests))], [])
        tests.append(dedent("\n".join(source_lines[statement.lineno - 1 : statement.end_lineno])))
        return ast.copy_location(ast.With([ast.withitem(guard)], [statement]), statement)

    source_lines = source.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    if entry_point and isinstance(check, ast.FunctionDef):
        check.body = list(map(marked, check.body))
        rest = [s for s in tree.body if "check" not in _names(s) or s is check]
        tree.body = [*map(marked, rest), *ast.parse(f"check({entry_point})").body]
    else:
        tree.body = list(map(marked, tree.body))
    tree.body[:0] = before.body
    with warnings.catch_warnings(action="ignore"):
        code = compile(ast.fix_missing_locations(tree), "tests.py", "exec", optimize=0)
    return Suite(code, tests, names, modules, has_helpers)


def _names(node: ast.AST) -> set[str]:
    if isinstance(node, _DEFINITIONS):
        return set()
    return {part.id for part in ast.walk(node) if isinstance(part, ast.Name)}


def _bound_by(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return None if isinstance(node.ctx, ast.Load) else node.id
    if isinstance(node, ast.alias):
        return node.asname or node.name.partition(".")[0]
    return node.arg if isinstance(node, ast.arg) else getattr(node, "name", None)


def _is_test(statement: ast.stmt, names: set[str]) -> bool:
    """A statement that asserts something, or that uses the answer other than to keep its result."""
    if isinstance(statement, (*_DEFINITIONS, ast.Assign)):
        return False
    asserts = (node for node in ast.walk(statement) if isinstance(node, ast.Assert))
    return any(not isinstance(a.test, ast.Constant) for a in asserts) or bool(
        names & _names(statement)
    )
