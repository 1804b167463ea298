"""Models and prompts that version 0.1.0 sampled wrongly.

The job that brought one in gets another spec and other outputs, so all that was sampled with it
goes stale. The answer is stored: finding it is slow, and the rerun replaces the manifest.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from polars.exceptions import PolarsError

from fgrpo import layout
from fgrpo.config.names import BASE, job_key
from fgrpo.files import to_json, write_text
from fgrpo.formats.problems import read_prompts
from fgrpo.model.source import locate


def missed_turn_end(model: str, root: Path) -> bool:
    """It did not stop at a template's end of turn where that is no EOS token."""

    def find() -> bool:
        weights = root / layout.weights(job_key(BASE, model))
        from fgrpo.model.codec import load_codec

        return load_codec(locate(weights, root, with_weights=False)).unlisted_turn_end

    return _affected("turn_end", "start", model, root, find)


def closed_prefill(data: str, root: Path) -> bool:
    """It closed a prompt's last assistant turn, which is now continued."""

    def find() -> bool:
        prompts = read_prompts(root / layout.problem_files(data)["prompts"])
        return any(one.prompt[-1]["role"] == "assistant" for one in prompts)

    return _affected("prefill", "prepare", data, root, find)


def _affected(flag: str, stage: str, key: str, root: Path, find: Callable[[], bool]) -> bool:
    record = root / f"artifacts/{flag}s.json"
    known: dict[str, bool] = {}
    with suppress(OSError, ValueError):
        known = json.loads(record.read_bytes())
    if key not in known:
        # If its outputs do not load, the job that needs them says why.
        with suppress(OSError, ValueError, KeyError, PolarsError):
            manifest = json.loads((root / layout.manifest(stage, key)).read_bytes())
            if "contents" in manifest:  # a later version's, as in a clone, which lacks the record
                return flag in manifest["spec"]
            known[key] = find()
            write_text(record, to_json(known))
    return known.get(key, False)
