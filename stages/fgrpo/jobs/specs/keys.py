"""Settings as they are written in a spec, whose text is a cache key.

A setting at its default is left out, so adding one reruns nothing. If you change a default,
raise the `version` of the specs that hold it.
"""

from typing import Any

from pydantic import BaseModel

_GRADER = "timeout memory_gb plain_number e_notation loose verifiers reward reward_range threshold"
_MODEL = "source revision warm_start max_new_tokens"
_SAMPLING = "temperature top_p top_k max_new_tokens"
_ALWAYS_WRITTEN = {
    "": "stage version inputs sources tokenizer eval_judging step scores limit_scores steps drift",
    "compare": "baseline runs k m alpha pairs averages holm monte_carlo resamples underline"
    " overlap pair_by",
    "data": "source file subset split revision task problem_column answer_column skip limit"
    " system_prompt template max_prompt_tokens tokenizer",
    "MazeData": "size skip seed",
    "drift": "prompts samples share seed",
    "eval": "cut_off",
    "eval_judging": _GRADER,
    "judging": _GRADER,
    "model": _MODEL,
    "rollout": f"{_SAMPLING} n seed",
    "sampling": _SAMPLING,
    "simulation": "group_size gamma seeds objective optimizer steps lr actions correct",
    "tokenizer": _MODEL,
    "train": "method gamma advantage clip_low clip_high dual_clip aggregation entropy_bonus"
    " kl_penalty ds_positive ds_negative dynamic_sampling importance_cap steps epochs prompts"
    " group_size mini_batch_prompts temperature max_new_tokens cut_off lr match_gamma warmup_steps"
    " beta1 beta2 weight_decay max_grad_norm lora_rank lora_alpha checkpoint_steps"
    " keep_checkpoints eval_data eval_steps eval_samples",
    "warm_start": "layers width mlp heads steps batch lr seed",
}
"""By section or class, what version 0.1.0 wrote even at its default. Never add to this."""


def written(value: Any, section: str = "") -> Any:
    if isinstance(value, BaseModel):
        always = (
            _ALWAYS_WRITTEN.get(type(value).__name__) or _ALWAYS_WRITTEN.get(section, "")
        ).split()
        return {
            name: written(held, name)
            for name, field in type(value).model_fields.items()
            for held in [getattr(value, name)]
            if not field.exclude
            and (name in always or held != field.get_default(call_default_factory=True))
        }
    if isinstance(value, dict):
        return {name: written(held, section) for name, held in value.items()}
    if isinstance(value, list | tuple):
        return [written(held, section) for held in value]
    return value
