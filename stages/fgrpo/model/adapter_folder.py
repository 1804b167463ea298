"""A folder that holds only a peft adapter. It is merged, so that every sampler takes it."""

import json
from pathlib import Path

from fgrpo.config.models import Model
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, import_extra
from fgrpo.files import flush, remove

_CONFIG = "adapter_config.json"


def is_adapter(folder: Path) -> bool:
    return (folder / _CONFIG).is_file()


def base_of(folder: Path) -> Model:
    try:
        config = json.loads((folder / _CONFIG).read_bytes())
        source, revision = config.get("base_model_name_or_path"), config.get("revision")
    except (ValueError, AttributeError):
        raise InputError(f"{folder / _CONFIG} is damaged.") from None
    if not source:
        raise InputError(f"The adapter in {folder} names no base model. Give it as --base-model.")
    return Model(source=source, revision=revision)


def merge(adapter: Path, base: Path, out: Path, runtime: Runtime) -> None:
    """In float32, since bfloat16 would round most of a small change away."""
    import torch

    from fgrpo.model.codec import load_tokenizer, reading
    from fgrpo.model.loading import load_module

    peft = import_extra("peft", "lora")
    if not (adapter / "adapter_model.safetensors").is_file():
        raise InputError(f"{adapter} has no adapter_model.safetensors. Only safetensors are read.")
    own = (adapter / "tokenizer_config.json").is_file()  # it may have a template that base lacks
    tokenizer = load_tokenizer(adapter if own else base, runtime.trust_remote_code)
    module = load_module(base, runtime, torch.float32)
    with reading(adapter, f"adapter of {base}"):
        model = peft.get_peft_model(module, peft.PeftConfig.from_pretrained(str(adapter)))
        found = model.load_adapter(str(adapter), "default", torch_device="cpu")
        if unfit := [*found.missing_keys, *found.unexpected_keys]:
            raise InputError(f"The adapter in {adapter} does not fit {base}, as at {unfit[0]}.")
        module = model.merge_and_unload()
    remove(partial := out.with_suffix(".partial"))
    module.save_pretrained(partial)
    tokenizer.save_pretrained(partial)
    flush(partial)
    partial.rename(out)
