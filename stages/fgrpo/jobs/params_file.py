"""params.yaml as a document: reading it, overriding keys, and writing it with its comments."""

import io
import re
from collections.abc import Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from fgrpo.errors import InputError
from fgrpo.files import write_text

MAX_CHARACTERS, MAX_EXPANDED = 2**17, 2**20
"""Of the text, and of the text with its aliases written out."""

Raw = dict[str, Any]
Overrides = dict[str, Any]
"""Values by dotted key."""


def read_raw(path: Path) -> Raw:
    try:
        with path.open(encoding="utf-8-sig") as file:
            raw = _parse(file.read(MAX_CHARACTERS + 1), path.name)
    except UnicodeError:
        raise InputError(f"{path.name} is not UTF-8, which DVC needs. Save it as UTF-8.") from None
    if not isinstance(raw, dict):
        raise InputError(f"{path.name} must hold `key: value` settings.")
    return raw


def parse_overrides(assignments: Iterable[str] | None, flags: Overrides | None = None) -> Overrides:
    """`--set` values are YAML, as in the file. A flag that was given wins over `--set`."""
    overrides = {}
    for assignment in assignments or []:
        key, equals, value = assignment.partition("=")
        if not equals or not all(key.strip().split(".")):
            raise InputError(f"--set takes KEY=VALUE, as in rollout.n=64, not {assignment!r}.")
        overrides[key.strip()] = _parse(value, f"--set {key}")
    return overrides | {key: value for key, value in (flags or {}).items() if value is not None}


def overridden(raw: Raw, overrides: Overrides) -> Raw:
    """A copy with the overrides applied. Sections that YAML aliases share come apart."""
    result: Raw = _copy(raw)
    for key, value in overrides.items():
        _assign(result, key, _copy(value))
    return result


def save(path: Path, edits: Overrides) -> None:
    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.width = 4096
    yaml.indent(mapping=2, sequence=4, offset=2)
    document = yaml.load(path.read_text("utf-8-sig"))
    for key, value in edits.items():
        _assign(document, key, value)
    if any(key.startswith("extra.") for key in edits):
        # In braces, deleting the last entry leaves an empty section. DVC refuses a null one.
        document["extra"] = extra = CommentedMap(_copy(document["extra"]))
        extra.fa.set_flow_style()
    stream = io.StringIO()
    yaml.dump(document, stream)
    if _parse(stream.getvalue(), path.name) != overridden(read_raw(path), edits):
        raise InputError(
            f"Setting {', '.join(edits)} in {path.name} would change other settings through a "
            "YAML alias. Make the change by hand."
        )
    write_text(path.resolve(), stream.getvalue())


def _assign(node: Any, key: str, value: object) -> None:
    *parents, last = key.split(".")
    for part in parents:
        if node.get(part) is None:
            node[part] = {}
        node = node[part]
        if not isinstance(node, dict):
            raise InputError(f"Cannot set {key}: '{part}' is a value, not a section.")
    node[last] = value


def _copy(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {key: _copy(item) for key, item in value.items()}
    return [_copy(item) for item in value] if isinstance(value, list) else value


def _parse(text: str, source: str) -> Any:
    """Parses YAML as DVC does. PyYAML would read `1e-6` as text and `no` as false."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{source} is over the limit of {MAX_CHARACTERS:,} characters.")
    yaml = YAML(typ="safe", pure=True)
    try:
        if (root := yaml.compose(text)) is None:
            return None
        _check_aliases(root, source)
        return _copy(yaml.constructor.construct_document(root))
    except InputError:
        raise
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{source}, line {mark.line + 1}" if mark else source
        problem = getattr(error, "problem", error)
        if odd := re.search(r"(?m)^[^#\n]*\xa0", text):  # as pasted from a web page
            line = text.count("\n", 0, odd.end()) + 1
            problem = f"{problem}. Line {line} has a no-break space: type a plain one."
        raise InputError(f"{place}: not valid YAML: {problem}") from None


def _check_aliases(root: Node, source: str) -> None:
    """Refuses YAML whose aliases expand too far. Ten lines can stand for billions of values."""
    pending, size = [root], 0
    while pending:
        node = pending.pop()
        if (size := size + 1 + len(node.value)) > MAX_EXPANDED:
            raise InputError(
                f"{source}: with its aliases written out, it is over the limit of "
                f"{MAX_EXPANDED:,} characters."
            )
        if not isinstance(node, ScalarNode):
            pending += chain(*node.value) if isinstance(node, MappingNode) else node.value
