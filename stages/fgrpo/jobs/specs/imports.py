"""The user's files that a Python file imports, found without running it."""

import ast
import os
from collections.abc import Iterator
from itertools import product
from pathlib import Path


def imported_files(file: Path, root: Path) -> list[Path]:
    """Directly or through one another. A file too many costs less than one too few."""
    file = file.resolve()
    found, folders = [file], {file.parent, root.resolve()}
    for importer in found:  # which grows
        try:
            nodes = list(ast.walk(ast.parse(importer.read_bytes())))
        except (SyntaxError, ValueError):  # loading it says so
            continue
        # A name in quotes may be a folder for `sys.path`, or a module for `import_module`.
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]
        named = (base / text for base, text in product((importer.parent, root), texts))
        folders |= {path.resolve() for path in named if os.path.isdir(path)}  # noqa: PTH112
        for folder, module in _modules(nodes, importer, folders):
            for name in module:
                folder /= name
                options = (folder.with_name(f"{name}.py"), folder / "__init__.py")
                found += [path for path in options if path.is_file() and path not in found]
    return sorted(found[1:])


def _modules(
    nodes: list[ast.AST], importer: Path, folders: set[Path]
) -> Iterator[tuple[Path, list[str]]]:
    for node in nodes:
        homes, names = folders, []
        match node:
            case ast.Import():
                names = [alias.name for alias in node.names]
            case ast.ImportFrom():
                names = [f"{node.module or ''}.{alias.name}" for alias in node.names]
                homes = set(importer.parents[node.level - 1 : node.level]) or folders
            case ast.Call(
                ast.Name("import_module" | "__import__") | ast.Attribute(attr="import_module"),
                [ast.Constant(str(name)), *_],
            ):
                names = [name]
        for home, name in product(homes, names):
            yield home, [part for part in name.split(".") if part.isidentifier()]
