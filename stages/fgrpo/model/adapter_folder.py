"""A folder that holds only a peft adapter. It is merged, so that every sampler takes it."""

import json
from pathlib import Path

from fgrpo.config.models import Model
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError, import_extra
from fgrpo.files import flush, remove
from fgrpo.model.shape import read_shape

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
    from safetensors.torch import load_file

    from fgrpo.model.codec import load_tokenizer, reading
    from fgrpo.model.loading import language_part, load_whole
    from fgrpo.model.saving import StoredForm

    peft = import_extra("peft", "lora")
    if not (file := adapter / "adapter_model.safetensors").is_file():
        raise InputError(f"{adapter} has no adapter_model.safetensors. Only safetensors are read.")
    if read_shape(base).quantized:
        raise InputError(f"{base} is quantized. Give the unquantized model as --base-model.")
    module = load_whole(base, runtime, torch.float32)
    with reading(adapter, f"adapter of {base}"):
        if any(name.startswith("base_model.model.model.layers.") for name in load_file(file)):
            module = language_part(module)  # it was trained without the towers
        model = peft.get_peft_model(module, peft.PeftConfig.from_pretrained(str(adapter)))
        found = model.load_adapter(str(adapter), "default", torch_device="cpu")
        if unfit := [*found.missing_keys, *found.unexpected_keys]:
            raise InputError(f"The adapter in {adapter} does not fit {base}, as at {unfit[0]}.")
        module = model.merge_and_unload()
    remove(partial := out.with_suffix(".partial"))
    StoredForm(base, runtime.trust_remote_code).save(module.state_dict(), torch.float32, partial)
    if (adapter / "tokenizer_config.json").is_file():  # it may have a template that base lacks
        load_tokenizer(adapter, runtime.trust_remote_code).save_pretrained(partial)
    flush(partial)
    partial.rename(out)
