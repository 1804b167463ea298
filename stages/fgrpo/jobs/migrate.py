"""All that knows format 1, which versions 0.1.0 and 0.2.0 wrote. It runs once in a workspace.

Stored specs and manifests stay as they are, since DVC knows results by their bytes. The migration
writes an `Upgrade`, with which planning gives those same specs.
"""

import ast
import json
import os
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock
from polars.exceptions import PolarsError

from fgrpo import layout
from fgrpo.errors import InputError
from fgrpo.files import Checksums, digest, files_under, remove, user_path, write_text
from fgrpo.formats.problems import read_prompts
from fgrpo.jobs.params_file import read_raw
from fgrpo.jobs.specs import SelectSpec, TrainSpec
from fgrpo.jobs.specs.sources import BESIDE_A_MODEL, Alias, Upgrade, content_checksum
from fgrpo.jobs.store.locks import recorded_by_dvc
from fgrpo.jobs.store.manifest import FORMAT, Manifest, find_manifest
from fgrpo.model.source import locate

_UNREADABLE = (OSError, ValueError, KeyError, TypeError, PolarsError)
"""The job that needs such a file says what is wrong with it."""


def migrate(root: Path) -> None:
    if (root / layout.UPGRADE).exists():
        return
    manifests = [m for p in sorted(root.glob(layout.manifest("*", "*"))) if (m := find_manifest(p))]
    # A clone lacks the record, and its newer manifests say what they took from it.
    if not any(m["format"] < FORMAT or "aliases" in m or _flagged(m["spec"]) for m in manifests):
        return
    with FileLock(root / layout.WORK / "migrate.lock"):
        _move_kept_results(root)
        manifests += filter(None, map(find_manifest, root.glob(f"{layout.WORK}/*/*/*/record.json")))
        old = [manifest for manifest in manifests if manifest["format"] < FORMAT]
        specs = [m["spec"] for m in manifests] + [*map(_json, root.glob(layout.spec("*", "*")))]
        wrong = [m["spec"] for m in old if "contents" not in m and _was_wrong(m["spec"], root)]
        wrong += [m["spec"] for m in old if _lost_tools(m["spec"], root)]
        settings = read_raw(root / layout.PARAMS) if (root / layout.PARAMS).exists() else {}
        upgrade = Upgrade(
            aliases=_aliases(manifests, root),
            replaced_inputs=dict(_cleaned_checkpoints(old, root)),
            same_specs=dict(_selected_steps(old, root)),
            corrected=sorted({_name(spec) for spec in (*wrong, *filter(_flagged, specs))}),
            notes=dict(_guessed_encodings(old, root)),
            dtype=(settings.get("runtime") or {}).get("dtype", "auto"),
        )
        write_text(root / layout.UPGRADE, upgrade.model_dump_json(indent=2))


def _name(spec: dict[str, Any]) -> str:
    return f"{spec['stage']}@{spec['key']}"


def _json(path: Path) -> dict[str, Any]:
    with suppress(*_UNREADABLE):
        return dict(json.loads(path.read_bytes()))
    return {}


def _move_kept_results(root: Path) -> None:
    """0.2.0 kept replaced results, and single checkpoints, in two further folders."""
    for home in (root / layout.WORK / "earlier", root / layout.WORK / "checkpoints"):
        for record in sorted(home.glob("*/*/record.json")):
            if spec := _json(record).get("spec"):
                work = root / layout.work(spec["stage"], spec["key"])
                folder = work / f"{layout.KEPT}{record.parent.name}"
                folder.mkdir(parents=True, exist_ok=True)
                write_text(folder / layout.RECORD, record.read_text())
                remove(record.parent.rename(folder / "outputs") / record.name)
        remove(home)


def _flagged(spec: dict[str, Any]) -> bool:
    return "turn_end" in spec or "prefill" in spec


def _was_wrong(spec: dict[str, Any], root: Path) -> bool:
    """0.1.0 closed a prompt's last assistant turn, and sampled past an unlisted end of turn."""
    with suppress(*_UNREADABLE):
        if spec["stage"] == "prepare":
            prompts = read_prompts(root / layout.problem_files(spec["key"])["prompts"])
            return any(one.prompt[-1]["role"] == "assistant" for one in prompts)
        if spec["stage"] == "start" and spec["model"]["source"]:
            from fgrpo.model.codec import load_codec

            folder = locate(root / spec["outputs"]["weights"], root, with_weights=False)
            return load_codec(folder).unlisted_turn_end
    return False


def _lost_tools(spec: dict[str, Any], root: Path) -> bool:
    """Both versions left a file's tools and tool calls out of its prompts."""
    from fgrpo.formats.tables.read import read_records

    with suppress(InputError, *_UNREADABLE):
        if spec["stage"] == "prepare" and (file := spec["data"].get("file")):
            rows = read_records(root / user_path(file), (), spec["data"].get("encoding"))
            return any(row.get("tools") or "tool_calls" in str(row.fields) for row in rows)
    return False


def _guessed_encodings(old: list[Manifest], root: Path) -> Iterator[tuple[str, str]]:
    """Notes for the data that both versions read as Windows-1252, since it was not UTF-8."""
    from fgrpo.formats.tables.read import read_records
    from fgrpo.formats.text import EncodingError

    for spec in (m["spec"] for m in old if m["spec"]["stage"] == "prepare"):
        if spec["data"].get("file") and not spec["data"].get("encoding"):
            with suppress(InputError, OSError):
                try:
                    deque(read_records(root / user_path(spec["data"]["file"]), ()), 0)
                except EncodingError:
                    advice = f"check its golds, and set data.{spec['key']}.encoding"
                    yield _name(spec), f"read as Windows-1252, by a guess; {advice}"


def _selected_steps(old: list[Manifest], root: Path) -> Iterator[tuple[str, str]]:
    """0.1.0 took the checkpoint for a name such as `grpo:200` from the finished run's outputs."""
    for spec in (m["spec"] for m in old if m["spec"]["stage"] == "select"):
        if spec.get("step") and not spec.get("checkpoint"):
            with suppress(*_UNREADABLE):
                policy = Path(spec["inputs"]["checkpoints"]).name
                run = find_manifest(root / layout.manifest("train", policy))["spec"]
                planned = SelectSpec.of_step(TrainSpec.model_validate(run), spec["step"])
                yield _name(spec), digest(planned.canonical())


def _cleaned_checkpoints(old: list[Manifest], root: Path) -> Iterator[tuple[str, str]]:
    """0.2.0's `clean --checkpoints` told DVC of the smaller folder, and not its readers."""
    for manifest in (m for m in old if m["spec"]["stage"] == "select"):
        with suppress(*_UNREADABLE):
            told = root / layout.inputs("select", manifest["spec"]["key"])
            for path, was in manifest["checksums"]["inputs"].items():
                now = _json(told)[path]
                if now != was and path.startswith(layout.checkpoints("")):
                    yield from [(was, now)] if recorded_by_dvc(root)(told) else []


def _aliases(manifests: list[Manifest], root: Path) -> dict[str, Alias]:
    """The checksums that format 1 gives the users' files today.

    0.1.0 took a Python file alone and a model's folder whole. 0.2.0 added the imports that it could
    guess, left out a model's README, and noted in adopted.json which 0.1.0 checksum each stood for.
    Neither followed a link to a folder.
    """
    checksum = Checksums(root / layout.CHECKSUMS, strict=True)
    named = [(m, n, was) for m in manifests for n, was in m["spec"].get("sources", {}).items()]
    adopted = {m["contents"][name]: was for m, name, was in named if "contents" in m}
    adopted |= _json(root / "artifacts/adopted.json")
    first = {was for m, _, was in named if m["format"] < FORMAT and "contents" not in m}
    newer = {was for m, _, was in named if m["format"] == FORMAT}
    aliases = {}
    for name in sorted({name for m, name, _ in named if m["format"] < FORMAT}):
        with suppress(OSError):
            path, content = root / user_path(name), content_checksum(name, root)
            imports = _guessed_imports(path, root) if path.suffix == ".py" else []
            files = files_under(path, follow_links=False)
            whole = second = checksum.of_files(files, path) if path.is_dir() else checksum(path)
            if imports:
                second = checksum.of_files([path.resolve(), *imports], path.resolve().parent)
            elif (path / "config.json").is_file():
                read = (file for file in files if not BESIDE_A_MODEL.fullmatch(file.name))
                second = checksum.of_files(read, path)
            unclaimed = whole in first and whole not in adopted.values()
            old = adopted.get(second, whole if unclaimed else second)
            if (imports or old != content) and content not in newer:
                sums = {os.path.relpath(file, root.resolve()): checksum(file) for file in imports}
                aliases[content] = Alias(checksum=old, files=sums)
    return aliases | {
        content: Alias(**alias)
        for m in manifests
        for content, alias in m.get("aliases", {}).items()
    }


def _guessed_imports(file: Path, root: Path) -> list[Path]:
    """The user's files that a Python file imports, as 0.2.0 found them without running it."""
    file = file.resolve()
    found, folders = [file], {file.parent, root.resolve()}
    for importer in found:  # which grows
        try:
            nodes = list(ast.walk(ast.parse(importer.read_bytes())))
        except (SyntaxError, ValueError):
            continue
        # A name in quotes may be a folder for `sys.path`, or a module for `import_module`.
        texts = [n.value for n in nodes if isinstance(n, ast.Constant) and type(n.value) is str]
        named = (base / text for base, text in product((importer.parent, root), texts))
        folders |= {path.resolve() for path in named if os.path.isdir(path)}  # noqa: PTH112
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
            for folder, module in product(homes, names):
                for part in filter(str.isidentifier, module.split(".")):
                    folder /= part
                    options = (folder.with_name(f"{part}.py"), folder / "__init__.py")
                    found += [path for path in options if path.is_file() and path not in found]
    return sorted(found[1:])
