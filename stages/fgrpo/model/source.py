"""Start models that live elsewhere: a pointer to a hub commit or a folder stands for them."""

import json
from pathlib import Path

from fgrpo.config.models import Model
from fgrpo.errors import InputError
from fgrpo.files import to_json, user_path, write_text

POINTER = "source.json"
SMALL_FILES = ("*.json", "*.txt", "*.model", "*.model.v*", "*.tiktoken", "*.py", "*.jinja")
"""A model's settings, tokenizer, processor and code."""


def point_to_folder(weights: Path, folder: str, checksum: str) -> None:
    write_text(weights / POINTER, to_json({"folder": folder, "checksum": checksum}))


def point_to_hub(weights: Path, hub_id: str, revision: str | None) -> None:
    """Downloads the model, and pins the commit that the revision stands for today."""
    commit = _download(hub_id, revision).name
    write_text(weights / POINTER, to_json({"hub_id": hub_id, "commit": commit}))


def locate(weights: Path, root: Path, with_weights: bool = True) -> Path:
    """The folder that holds the checkpoint for which `weights` stands."""
    if not (weights / POINTER).exists():
        return weights
    pointer = json.loads((weights / POINTER).read_bytes())
    if "folder" in pointer:
        return root / user_path(pointer["folder"])
    return _download(pointer["hub_id"], pointer["commit"], with_weights)


def locate_model(model: Model, root: Path, with_weights: bool = True) -> Path:
    assert model.source
    folder = root / user_path(model.source)
    if folder.is_dir():
        return locate(folder, root, with_weights)
    return _download(model.source, model.revision, with_weights)


def locate_tokenizer(model: Model, root: Path) -> Path:
    return locate_model(model, root, with_weights=False)


def _download(hub_id: str, revision: str | None, weights: bool = True) -> Path:
    from huggingface_hub import snapshot_download

    wanted = [*SMALL_FILES, *(["*.safetensors"] if weights else [])]
    try:
        folder = snapshot_download(
            hub_id, revision=revision, allow_patterns=wanted, ignore_patterns=["*/*"]
        )
    except Exception as error:  # the hub client raises its HTTP library's errors too
        raise InputError(
            f"'{hub_id}' is not a folder, and could not be fetched from the Hugging Face hub. "
            f"Check the name and the network; a gated model needs `hf auth login`.\n{error}"
        ) from None
    return Path(folder)
