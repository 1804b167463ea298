"""Version 0.1.0 did not stop at a template's end of turn where that is no EOS token.

A start job whose model is such a one gets another spec, and all that was sampled from it goes
stale. The answer is stored: finding it loads transformers, and the rerun replaces the manifest.
"""

import json
from pathlib import Path

from fgrpo.config.names import BASE, job_key
from fgrpo.errors import InputError
from fgrpo.files import to_json, write_text
from fgrpo.model.source import POINTER, locate
from fgrpo.pipeline import layout

_RECORD = "artifacts/turn_ends.json"


def was_missed(model: str, root: Path) -> bool:
    record, weights = root / _RECORD, root / layout.weights(job_key(BASE, model))
    try:
        known: dict[str, bool] = json.loads(record.read_bytes())
    except (OSError, ValueError):
        known = {}
    if model not in known and (weights / POINTER).exists() and _made_by_0_1_0(model, root):
        from fgrpo.model.codec import load_codec

        try:
            known[model] = load_codec(locate(weights, root, with_weights=False)).unlisted_turn_end
        except InputError:  # the job that needs the model says why
            return False
        write_text(record, to_json(known))
    return known.get(model, False)


def _made_by_0_1_0(model: str, root: Path) -> bool:
    """Later manifests list their sources' contents."""
    try:
        return "contents" not in json.loads((root / layout.manifest("start", model)).read_bytes())
    except (OSError, ValueError):
        return False
