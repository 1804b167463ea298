# GRPO against F-GRPO with a 7B model on one GPU: LoRA, and far less work than in the paper.
# The settings are a starting point, and are not tuned. `fgrpo check` says what they cost.

data:
  deepscaler: {}
  aime24: {}
  aime25: {}
  amc23: {}
  math500: {}

models:
  qwen25: {source: Qwen/Qwen2.5-7B}

train:
  model: qwen25
  data: deepscaler
  lora_rank: 32
  lr: 1e-5  # adapters need about ten times the rate of full training
  steps: 300
  prompts: 64
  group_size: 8
  mini_batch_prompts: 16
  max_new_tokens: 3072

runs:
  grpo: {gamma: 0.0}
  fgrpo: {gamma: 0.5}
seeds: [0]

benchmarks: [aime24, aime25, amc23, math500]
rollout:
  n: 256
  max_new_tokens: 3072

compare:
  baseline: grpo
  averages:
    math: [aime24, aime25, amc23, math500]
