"""Start models that live elsewhere: a pointer to a hub commit or a folder stands for them."""

import json
import re
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from fgrpo.config.models import Model
from fgrpo.errors import InputError
from fgrpo.files import digest, to_json, update_text, user_path, write_text

POINTER = "source.json"
SMALL_FILES = ("*.json", "*.txt", "*.model", "*.model.v*", "*.tiktoken", "*.py", "*.jinja")
"""A model's settings, tokenizer, processor and code."""
OWN_TEMPLATE = "tools"
_TEMPLATE_FILES = re.compile(r"chat_template\..*|additional_chat_templates")


def point_to_folder(weights: Path, folder: str, checksum: str) -> None:
    write_text(weights / POINTER, to_json({"folder": folder, "checksum": checksum}))


def point_to_hub(weights: Path, hub_id: str, revision: str | None) -> None:
    """Downloads the model, and pins the commit that the revision stands for today."""
    commit = _download(hub_id, revision).name
    write_text(weights / POINTER, to_json({"hub_id": hub_id, "commit": commit}))


def add_template(weights: Path, model: Model, root: Path) -> None:
    """Has a pointer stand for its model with the chat template that the settings name, if any."""
    if template := _template(model, root):
        pointer = json.loads((weights / POINTER).read_bytes())
        write_text(weights / POINTER, to_json(pointer | {"chat_template": template}))


def locate(weights: Path, root: Path, with_weights: bool = True) -> Path:
    """The folder that holds the checkpoint for which `weights` stands."""
    if not (weights / POINTER).exists():
        return weights
    pointer = json.loads((weights / POINTER).read_bytes())
    if "folder" in pointer:
        folder = root / user_path(pointer["folder"])
    else:
        folder = _download(pointer["hub_id"], pointer["commit"], with_weights)
    return _linked(folder, pointer.get("chat_template"))


def locate_model(model: Model, root: Path, with_weights: bool = True) -> Path:
    assert model.source
    folder = root / user_path(model.source)
    if folder.is_dir():
        folder = locate(folder, root, with_weights)
    else:
        folder = _download(model.source, model.revision, with_weights)
    return with_template(folder, model, root)


def with_template(folder: Path, model: Model, root: Path) -> Path:
    """The model's files, with the chat template that its settings name, if any."""
    return _linked(folder, _template(model, root))


def locate_tokenizer(model: Model, root: Path) -> Path:
    return locate_model(model, root, with_weights=False)


def _template(model: Model, root: Path) -> str | None:
    if not (name := model.chat_template):
        return None
    path = Path(__file__).with_name("tools.jinja") if name == OWN_TEMPLATE else user_path(name)
    try:
        return (root / path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"The chat template {name} cannot be read as UTF-8: {error}") from None


def _linked(folder: Path, template: str | None) -> Path:
    """A folder of links to the model's files, with another template. Every loader then finds it."""
    if not template:
        return folder
    from huggingface_hub import cached_assets_path

    files = sorted(p for p in folder.resolve().iterdir() if not _TEMPLATE_FILES.fullmatch(p.name))
    linked = cached_assets_path("fgrpo", "templates", digest(f"{files} {template}")[:16])
    with FileLock(f"{linked}.lock"):
        for file in files:
            with suppress(FileExistsError):
                (linked / file.name).symlink_to(file)
        update_text(linked / "chat_template.jinja", template)
    return linked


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
