"""A checkpoint with its weights in bfloat16, at half the size."""

import json
from pathlib import Path

from fgrpo.files import link, remove, to_json, write_text


def link_as(dtype: str, source: Path, target: Path) -> None:
    """Links the checkpoint, with new weight files if `dtype` is narrower than its own."""
    remove(target)
    link(source, target)
    config = json.loads((source / "config.json").read_bytes())
    if dtype == "float32" or config.get("dtype") == dtype:
        return
    from safetensors.torch import load_file, save_file

    size = 0
    for file in source.glob("*.safetensors"):
        tensors = {
            name: tensor.bfloat16() if tensor.is_floating_point() else tensor
            for name, tensor in load_file(file).items()
        }
        size += sum(tensor.nbytes for tensor in tensors.values())
        remove(target / file.name)  # it is the source's file too
        save_file(tensors, target / file.name, metadata={"format": "pt"})
    for file in target.glob("*.safetensors.index.json"):
        index = json.loads(file.read_bytes())
        index["metadata"]["total_size"] = size
        write_text(file, to_json(index))
    set_dtype(target, dtype)


def set_dtype(folder: Path, dtype: str) -> None:
    """Each part of a model can name its own, and older programs read `torch_dtype`."""
    config = json.loads(
        (folder / "config.json").read_bytes(),
        object_hook=lambda part: part | dict.fromkeys({"dtype", "torch_dtype"} & set(part), dtype),
    )
    write_text(folder / "config.json", json.dumps(config | {"dtype": dtype}, indent=2) + "\n")
