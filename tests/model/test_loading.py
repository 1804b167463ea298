import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from architectures import stock_model
from fgrpo.config.data import ProblemSettings
from fgrpo.config.models import Model
from fgrpo.config.rollout import Sampling
from fgrpo.config.runtime import Runtime
from fgrpo.errors import InputError
from fgrpo.formats.problems import Prompt
from fgrpo.prepare.stage import convert
from fgrpo.sampling.registry import open_sampler
from fgrpo.sampling.vllm_options import engine_options
from fgrpo.sampling.workload import Workload
from model_folders import checkpoint
from tiny_models import Notes

CHAT = Prompt("p7", [{"role": "user", "content": "a b"}])


def load(folder, report=None, **runtime):
    return open_sampler(Workload(folder, Runtime(**runtime), report or Notes(), Sampling(), 1))


def test_prompts_get_one_bos_and_a_fixed_date(tmp_path):
    engine = load(checkpoint(tmp_path, template="<s> {{ strftime_now('%Y') }} b"))
    assert engine.codec.encode_prompts([CHAT])[0].tolist() == [1, 5, 3]


def test_each_prompt_has_its_own_template_options(tmp_path):
    engine = load(
        checkpoint(tmp_path, template="a {{ '' if enable_thinking is false else '<think>' }}")
    )
    plain = Prompt("p8", CHAT.prompt, template={"enable_thinking": False})
    encoded = engine.codec.encode_prompts([CHAT, plain, CHAT])
    assert [ids.tolist() for ids in encoded] == [[2, 4], [2], [2, 4]]


def test_prepare_drops_prompts_over_the_token_limit(tmp_path):
    (tmp_path / "rows.csv").write_text("problem,answer\na b a,1\na b a b,2\n")
    origin = ProblemSettings(
        file=str(tmp_path / "rows.csv"), max_prompt_tokens=4, system_prompt=None
    )
    model = Model(source=str(checkpoint(tmp_path / "model")))
    summary = convert(origin, model, tmp_path / "out.jsonl", Runtime(), Notes()).summary()
    assert (summary["problems"], summary["too_long"]) == (1, 1)
    assert json.loads((tmp_path / "out.dropped.jsonl").read_text())["row"]["answer"] == "2"


def test_decoding_drops_only_the_stop_token_and_survives_unknown_ids(tmp_path):
    codec = load(checkpoint(tmp_path)).codec
    assert codec.stop_ids == {0, 7}
    responses = [np.array(ids, dtype=np.int32) for ids in ([4, 2, 0], [2, 12, 3], [7], [4, 2, 0])]
    assert codec.decode(responses) == ["<think> a", "a b", "", "<think> a"]


def test_a_prompt_without_room_for_its_response_is_named(tmp_path):
    engine = load(checkpoint(tmp_path))
    assert len(engine.encode_prompts([CHAT], max_new_tokens=29)) == 1
    with pytest.raises(InputError, match=r"Problem p7 has 3 tokens.*context of 32"):
        engine.encode_prompts([CHAT], max_new_tokens=30)


def test_longrope_is_held_to_the_length_up_to_which_its_factors_stay(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
    sizes = {"max_position_embeddings": 64, "original_max_position_embeddings": 16}
    stock = stock_model("phi3", rope_parameters=rope, **sizes)
    stock.save_pretrained(checkpoint(tmp_path))
    starts = [stock(torch.arange(n)[None] % 13).logits[0, :8] for n in (8, 16, 17)]
    assert [torch.allclose(start, starts[0], atol=1e-4) for start in starts] == [True, True, False]
    engine = load(tmp_path)
    assert engine.encode_prompts([CHAT], max_new_tokens=13)
    with pytest.raises(InputError, match=r"context of 16\. Beyond that its LongRoPE"):
        engine.encode_prompts([CHAT], max_new_tokens=14)
    runtime = Runtime(vllm={"max_model_len": 64})
    assert (
        engine_options(Workload(tmp_path, runtime, Notes(), Sampling(), 1))["max_model_len"] == 16
    )


def test_the_fallback_says_so(tmp_path):
    report = Notes()
    assert load(checkpoint(tmp_path, "bloom"), report).sampler.describe()["sampler"] == "plain"
    assert "plain path" in report.notes[0]
    assert "shared prompt" in report.notes[0]


def test_unusable_models_and_devices_are_refused(tmp_path):
    with pytest.raises(InputError, match="CUDA devices"):
        load(checkpoint(tmp_path / "good"), device="cuda:99")

    file = tmp_path / "good/model.safetensors"
    save_file({k: v for k, v in load_file(file).items() if k != "lm_head.weight"}, file)
    with pytest.raises(InputError, match=r"lacks 1 of its weights, such as lm_head\.weight"):
        load(tmp_path / "good")
    file.write_bytes(file.read_bytes()[:1000])
    with pytest.raises(InputError, match="damaged or cut short"):
        load(tmp_path / "good")


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("tokenizer.json", None),
        ("config.json", {"hidden_size": "wide"}),
        ("config.json", {"intermediate_size": 7}),
    ],
)
def test_a_damaged_file_is_refused(tmp_path, name, change):
    file = checkpoint(tmp_path) / name
    file.write_text(json.dumps(json.loads(file.read_text()) | change) if change else "{}")
    with pytest.raises(InputError, match="does not load as a"):
        load(tmp_path)
