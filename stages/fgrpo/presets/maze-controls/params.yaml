# The paper's controls and its group-size sweep, on the default preset's mazes and model.

data:
  maze_train: {task: maze, split: train, size: 4, count: 24000}
  maze_test: {task: maze, split: test, size: 4, count: 256}

models:
  tiny:
    warm_start:
      data: maze_train
      layers: 2
      width: 64
      mlp: 128
      heads: 2
      steps: 900
      batch: 32
      lr: 2e-3

train:
  model: tiny
  data: maze_train
  method: grpo
  steps: 400
  prompts: 32
  group_size: 8
  max_new_tokens: 16
  lr: 3e-4

runs:
  grpo: {gamma: 0.0}
  fgrpo: {gamma: 1.0}
  # Other ways to keep diversity. None of their coefficients is tuned for mazes.
  low_lr: {match_gamma: 1.0}  # shrinks the update as much as fgrpo does, but for all prompts alike
  entropy: {entropy_bonus: 0.001}
  kl: {kl_penalty: 0.001}
  ds_grpo: {ds_positive: 0.03, ds_negative: 0.01}  # the paper does not give its values
  # Equal steps, so the samples drawn grow with the group.
  grpo_n2: {group_size: 2}
  grpo_n32: {group_size: 32}
seeds: [0, 1, 2]

benchmarks: [maze_test]
rollout:
  n: 1024
  max_new_tokens: 16

compare:
  baseline: grpo

runtime:
  threads: 1
  sample_batch: 16384
  checkpoint_seconds: 5
