"""TRL's GRPOTrainer, with its fastest settings. On a GPU, vLLM samples for all but mazes."""

from typing import Any

import numpy as np
import rewards
from datasets import Dataset
from transformers import AutoTokenizer, TrainerCallback
from trl import GRPOConfig, GRPOTrainer
from trl.chat_template_utils import qwen3_template
from work import Side

side = Side()
work = side.work
tokens, seen = [0] * work.turns, [0] * (work.turns + 1)
replies = np.zeros(work.turns)


class Turns(TrainerCallback):
    def on_train_begin(self, *_: Any, **__: Any) -> None:
        side.stepped(0)

    def on_step_end(self, args: Any, state: Any, *_: Any, **__: Any) -> None:
        seen[-(-state.global_step // work.steps)] = int(state.num_input_tokens_seen)
        side.stepped(state.global_step)


def reward(
    completions: Any, completion_ids: Any, answer: Any, trainer_state: Any, **_: Any
) -> list[float]:
    turn = trainer_state.global_step // work.steps
    results = sum(message["role"] == "tool" for messages in completions for message in messages)
    tokens[turn] += sum(map(len, completion_ids)) - results * (1 + rewards.RESULT_WORDS)
    replies[turn] += sum(map(len, completions)) - results
    judge = getattr(rewards, work.reward)
    return [float(judge(c[-1]["content"], a)) for c, a in zip(completions, answer, strict=True)]


config = GRPOConfig(
    str(side.folder / "trl"),
    model_init_kwargs={"dtype": "float32", "attn_implementation": "sdpa"},
    use_cpu=not work.gpu,
    bf16=work.gpu,
    use_vllm=work.gpu and work.reward != "exact",
    vllm_gpu_memory_utilization=0.2,
    vllm_max_model_length=len(work.problems[0][0]["ids"]) + work.max_new_tokens + 1,
    gradient_checkpointing=False,
    pad_to_multiple_of=None,  # by default prompts and responses are each padded to 128
    beta=0.0,
    loss_type="dapo",
    optim="adamw_torch_fused",
    learning_rate=1e-9,
    weight_decay=0.01,
    num_generations=work.n,
    max_completion_length=work.max_new_tokens,
    max_tool_calling_iterations=work.episode_turns - 1 or None,
    per_device_train_batch_size=work.peer_rows,
    gradient_accumulation_steps=work.prompts * work.n // work.peer_rows,
    max_steps=work.steps * work.turns,
    dataloader_pin_memory=False,
    logging_strategy="no",
    save_strategy="no",
    report_to="none",
    disable_tqdm=True,
)
problems = Dataset.from_list(work.problems[0]).remove_columns("ids")
tools = {}
if work.episode_turns > 1:
    tokenizer = AutoTokenizer.from_pretrained(work.model, padding_side="left")
    tokenizer.response_template = qwen3_template | {"start_anchor": "<turn>"}
    tools = {"tools": [rewards.look_up], "processing_class": tokenizer}
GRPOTrainer(work.model, reward, config, problems, callbacks=[Turns()], **tools).train()
side.report(
    prompt_tokens=(np.diff(seen) - tokens).tolist(),
    tokens=tokens,
    episode_turns=(replies / (work.steps * work.prompts * work.n)).tolist(),
)
