# The paper's maze experiment at full size, for one GPU.
# `fgrpo check` says what it needs and costs.
# docs/reference/paper-presets.md says where it departs from the paper.

data:
  # 8 cells a side are 17 × 17 with their walls.
  maze_train: {task: maze, split: train, size: 8, count: 1000000}
  maze_test: {task: maze, split: test, size: 8, count: 256}

models:
  small:
    warm_start:
      data: maze_train
      layers: 4
      width: 256
      mlp: 1024
      heads: 4
      steps: 1500
      batch: 32
      lr: 5e-4

train:
  model: small
  data: maze_train
  steps: 20000
  prompts: 256
  mini_batch_prompts: 256  # one update a step
  max_new_tokens: 64  # the longest path, and the stop token
  lr: 1e-4

runs:
  grpo_n4: {group_size: 4}
  fgrpo_n4: {group_size: 4, gamma: 0.5}
  grpo_n8: {group_size: 8}
  fgrpo_n8: {group_size: 8, gamma: 0.5}
  grpo_n16: {group_size: 16}
  fgrpo_n16: {group_size: 16, gamma: 0.5}
  grpo_n32: {group_size: 32}
  fgrpo_n32: {group_size: 32, gamma: 0.5}
  grpo_n64: {group_size: 64}
  fgrpo_n64: {group_size: 64, gamma: 0.5}
  grpo_n128: {group_size: 128}
  fgrpo_n128: {group_size: 128, gamma: 0.5}
seeds: [0]

benchmarks: [maze_test]
rollout:
  n: 1024
  max_new_tokens: 64

compare:
  underline: subsampling
  pairs:
    fgrpo_n4: grpo_n4
    fgrpo_n8: grpo_n8
    fgrpo_n16: grpo_n16
    fgrpo_n32: grpo_n32
    fgrpo_n64: grpo_n64
    fgrpo_n128: grpo_n128

runtime:
  sample_batch: 8192
