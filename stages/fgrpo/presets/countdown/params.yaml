# Countdown with a small base model on one GPU: reach a target from three numbers.
# The settings are a starting point, and are not tuned. `fgrpo check` says what they cost.

data:
  puzzles_train:
    task: countdown
    split: train
    count: 20000
    options: &size {numbers: 3, max_number: 99, max_target: 100}
    chat: false  # a base model continues plain text
    prompt_template: &prompt |-
      Problem: Use each of the numbers {{ numbers }} exactly once, with + - * / and brackets, to make {{ target }}.
      Work it out between think tags. Then give only the expression, as in <answer>(1 + 2) * 3</answer>.
      Solution: <think>
    stop: ["</answer>"]
    shaping:
      format: {reward: rewards.py:well_formed, weight: 0.1}
  puzzles_test:
    task: countdown
    split: test
    count: 256
    options: *size
    chat: false
    prompt_template: *prompt
    stop: ["</answer>"]

models:
  qwen25: {source: Qwen/Qwen2.5-1.5B}

train:
  model: qwen25
  data: puzzles_train
  steps: 300
  prompts: 32
  group_size: 8
  max_new_tokens: 1024
  lr: 1e-6

runs:
  grpo: {gamma: 0.0}
  fgrpo: {gamma: 0.5}
seeds: [0]

benchmarks: [puzzles_test]
rollout:
  n: 256
  max_new_tokens: 1024

compare:
  baseline: grpo
