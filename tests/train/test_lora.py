import pytest
import torch
from transformers import AutoModelForCausalLM

from fgrpo.model.lora import Adapters
from groups import make_groups, old_logprobs
from job_runs import At, do, interrupt, last_checkpoint, outputs, planned, run, steps
from tiny_models import tiny

pytestmark = pytest.mark.full
LORA = {"train.lora_rank": 4, "train.kl_penalty": 0.01, "runtime.activation_checkpointing": True}


@pytest.mark.filterwarnings("ignore:fan_in_fan_out")
@pytest.mark.parametrize("architecture", ["qwen2", "qwen3", "gpt2"])
def test_merged_weights_compute_the_same_and_off_is_the_start_model(architecture):
    (_, adapted), (_, stock), groups = tiny(architecture), tiny(architecture), make_groups()
    adapters = Adapters(adapted, rank=2, alpha=8, seed=0)
    with torch.no_grad():
        for parameter in adapted.parameters():
            if parameter.requires_grad:
                parameter.normal_(std=0.1)
    before = torch.cat(old_logprobs(stock, groups))
    with adapters.off():
        torch.testing.assert_close(torch.cat(old_logprobs(adapted, groups)), before)
    stock.load_state_dict(dict(adapters.merged(torch.float32)))
    after = torch.cat(old_logprobs(stock, groups))
    torch.testing.assert_close(torch.cat(old_logprobs(adapted, groups)), after, atol=1e-4, rtol=0)
    assert (after - before).abs().max() > 0.1


def test_merging_in_bfloat16_keeps_a_small_change_on_average():
    model = tiny(intermediate_size=4096)[1].to(torch.bfloat16)
    adapters, name = Adapters(model, rank=2, alpha=2, seed=0), "model.layers.0.mlp.up_proj.weight"
    start = dict(adapters.merged(torch.bfloat16))[name].float()
    assert start.equal(model.model.layers[0].mlp.up_proj.base_layer.weight.float())
    torch.nn.init.normal_(model.model.layers[0].mlp.up_proj.lora_B["default"].weight, std=3e-4)
    exact, rounded = (dict(adapters.merged(t))[name] for t in (torch.float32, torch.bfloat16))

    def kept(weight):
        return ((weight - start) * (exact - start)).sum() / (exact - start).square().sum()

    assert kept(exact.bfloat16()) < 0.5
    assert kept(rounded) == pytest.approx(1, abs=0.05)


def test_a_run_resumes_and_loads_both_merged_and_through_peft(lab):
    from peft import PeftModel

    folder, killed, settings = lab(), lab(), LORA | {"runtime.checkpoint_seconds": 0}
    do(folder, "train@fgrpo-0", settings)
    spec = planned(killed, "train@fgrpo-0", settings)
    with pytest.raises(KeyboardInterrupt):
        run(killed, spec, At(2, interrupt))
    assert run(killed, spec) == ["Resuming after step 2."]
    assert outputs(killed, spec) == outputs(folder, spec)
    assert steps(folder)["kl"][-1] > 0

    ids = torch.tensor([[2, 3, 3, 2, 1, 5]])
    start = AutoModelForCausalLM.from_pretrained(folder / "artifacts/weights/base-tiny")
    before = start(ids).logits
    merged = AutoModelForCausalLM.from_pretrained(last_checkpoint(folder))(ids).logits
    adapted = PeftModel.from_pretrained(start, last_checkpoint(folder) / "adapter")(ids).logits
    torch.testing.assert_close(adapted, merged)
    assert (merged - before).abs().max() > 1e-3
