# A pretrained model learns to answer short sums within 16 tokens, on a CPU.
# For your own task, replace the data entries and change the model and max_new_tokens.

data:
  # Sums of two numbers from 2 to 30. No pair is in both files, in either order.
  # With plain_number, only a worked-out number counts, and no expression of the same value.
  sums_train:
    file: data/sums_train.jsonl
    system_prompt: Answer in one short sentence.
    plain_number: true
  sums_test:
    file: data/sums_test.jsonl
    system_prompt: Answer in one short sentence.
    plain_number: true

models:
  smol: {source: HuggingFaceTB/SmolLM2-135M-Instruct}

train:
  model: smol
  data: sums_train
  steps: 20
  prompts: 4
  group_size: 8
  max_new_tokens: 16
  lr: 1e-5
  warmup_steps: 0

runs:
  grpo: {gamma: 0.0}
  fgrpo: {gamma: 1.0}
seeds: [0]

benchmarks: [sums_test]
rollout:
  n: 32
  max_new_tokens: 16

compare:
  baseline: base

runtime:
  micro_batch_tokens: 1024
  checkpoint_seconds: 60
