"""Finding the program in a chat reply, in bare code, or in a base model's continuation."""

import ast
import re
from collections.abc import Sequence
from functools import lru_cache
from textwrap import dedent

from fgrpo.tasks.code.suite import UNREADABLE, parsed

_FENCE = re.compile(r"(?:```+|^~~~+)[ \t]*([\w+#-]*)[ \t]*(?:\n|\Z)|</?answer>", re.MULTILINE)
_PYTHON = re.compile(r"(py(thon|py)?3?)?", re.IGNORECASE)
_READS, _PRINTS = re.compile(r"\binput\b|stdin|(open|read)\(0"), re.compile(r"\bprint\b|write")
_WARNS = re.compile(
    r"\b(?:(?:common|typical|frequent) (?:mistake|error|bug) (?:is|would be|looks)"
    r"|(?:do not|don't|never) (?:write|do|use) (?:it|this))\b[^.\n]{0,200}:\W{0,9}\Z",
    re.IGNORECASE,
)
"""The sentence before a block that shows what not to do."""
_DEFINING = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
_MOST_PROSE_LINES = 20


def before_stop(reply: str, stops: Sequence[str]) -> str:
    return reply[: min((reply.find(stop) for stop in stops if stop in reply), default=len(reply))]


def has_python(reply: str) -> bool:
    """Whether anything is left of a reply without its blocks in other languages."""
    return any(text.strip() for text, _ in _blocks(reply))


def find_function(reply: str, names: Sequence[str], stub: str) -> list[str]:
    """The program's parts. What follows its last definition is an example of use, and may fail."""
    *context, code = _function_parts(reply, names, stub)
    tree, lines = _tree(code), code.split("\n")
    ends = [s.end_lineno for s in (tree.body if tree else ()) if isinstance(s, _DEFINING)]
    if ends and (example := "\n".join(lines[ends[-1] :])).strip():
        code = "\n".join([*lines[: ends[-1]], f"try: exec({example!r})", "except: pass"])
    return [*context, code]


def _function_parts(reply: str, names: Sequence[str], stub: str) -> list[str]:
    """The last block that defines one of `names`, after the stub and other blocks' definitions.

    Where no block does, the reply goes on from the stub.
    """
    name = "|".join(map(re.escape, names))
    defines = re.compile(rf"^(?:(?:def|class) +(?:{name})\b|(?:{name}) *=)", re.MULTILINE)
    if not _FENCE.search(reply) and not _tree(stub + reply):
        reply = _without_prose(reply, stub)
    if stub and not _tree(dedent(reply)) and _tree(stub + reply):
        return [stub + reply]
    blocks = _blocks(reply)
    whole = [dedent(block) for block, _ in blocks]
    defining = [code for code in whole if defines.search(code) and not _is_signature(code)]
    bodies = [
        stub + b for b, _ in blocks if stub and b.lstrip("\n")[:1] in " \t" and _tree(stub + b)
    ]
    # A body that has a helper of the function's own name is still a body.
    if bodies and not any(map(_tree, defining)):
        return [bodies[-1]]
    if not defining:
        return [stub + reply if stub and len(blocks) < 2 else _likeliest(blocks)]
    others = (part for code in whole if code is not defining[-1] for part in _definitions(code))
    return [stub, *others, defining[-1]]


def find_script(reply: str) -> list[str]:
    """The last block that reads and prints, after other blocks' definitions.

    Where no block is a whole program, the Python blocks make one together.
    """
    if _tree(reply):
        return [reply]
    blocks = _blocks(reply)
    joined = "\n".join(dedent(block) for block, marked in blocks if marked)
    if _is_whole(joined) and not any(_is_whole(dedent(block)) for block, _ in blocks):
        return [joined]
    chosen = _likeliest(blocks)
    others = (code for block, _ in blocks if (code := dedent(block)) != chosen)
    return [*(part for code in others for part in _definitions(code)), chosen]


def _is_whole(code: str) -> bool:
    """Whether the code reads and prints, and does more than define names."""
    runs = (tree := _tree(code)) and not all(isinstance(s, _DEFINING) for s in tree.body)
    return bool(runs and _READS.search(code) and _PRINTS.search(code))


def _without_prose(reply: str, stub: str) -> str:
    """Bare code without the lines of prose around it, which are unindented and are no Python."""
    lines = reply.split("\n")
    for _ in range(_MOST_PROSE_LINES):
        try:
            parsed(stub + "\n".join(lines))
        except UNREADABLE as error:
            at = (getattr(error, "lineno", 0) or 0) - 1 - stub.count("\n")
            if not 0 <= at < len(lines) or any(
                s.startswith((" ", "\t")) for s in lines[at : at + 2]
            ):
                break
            del lines[at]
        else:
            return "\n".join(lines)
    return reply


def _is_signature(code: str) -> bool:
    """Whether it is a definition with no body, as an explanation quotes one."""
    return not _tree(code) and bool(_tree(f"{code}\n pass"))


def _blocks(reply: str) -> list[tuple[str, bool]]:
    """The stretches between fences, and whether each is marked as Python.

    Prose is among them, since a prompt may have opened the first fence, and a stop closed the last.
    """
    if _tree(reply):
        return [(reply, True)]
    first, *rest = _FENCE.split(reply)
    pairs = [(first, ""), *zip(rest[1::2], (tag or "" for tag in rest[::2]), strict=True)]
    warned = [False, *(bool(_WARNS.search(text)) for text, _ in pairs[:-1])]
    meant = [pair for pair, shown in zip(pairs, warned, strict=True) if not shown]
    pairs = meant if any(_tree(dedent(text)) for text, _ in meant if text.strip()) else pairs
    return [(text, bool(tag)) for text, tag in pairs if text.strip() and _PYTHON.fullmatch(tag)]


def _likeliest(blocks: list[tuple[str, bool]]) -> str:
    def rank(block: tuple[str, bool]) -> tuple[bool, ...]:
        text, marked = block
        is_code = marked or bool(_tree(dedent(text)))
        return is_code, bool(_READS.search(text)), bool(_PRINTS.search(text)), marked

    return dedent(max(reversed(blocks), key=rank)[0]) if blocks else ""


def _definitions(code: str) -> list[str]:
    """The imports, functions, classes and constants in a block."""
    tree, lines = _tree(code), code.split("\n")
    return [
        "\n".join(
            lines[min(n.lineno for n in (s, *getattr(s, "decorator_list", ()))) - 1 : s.end_lineno]
        )
        for s in (tree.body if tree else ())
        if isinstance(s, _DEFINING)
        or (isinstance(s, ast.Assign) and not any(isinstance(n, ast.Call) for n in ast.walk(s)))
    ]


@lru_cache(maxsize=16)
def _tree(code: str) -> ast.Module | None:
    try:
        return parsed(code)
    except UNREADABLE:
        return None
