# The paper's maze experiment at laptop size. docs/reference/settings.md lists every setting.

data:
  maze_train: {task: maze, split: train, size: 4, count: 24000}
  maze_test: {task: maze, split: test, size: 4, count: 256}

models:
  tiny:
    # A Llama of 84,000 parameters that has learned to solve some mazes by imitation.
    warm_start:
      data: maze_train
      layers: 2
      width: 64
      mlp: 128
      heads: 2
      steps: 900
      batch: 32
      lr: 2e-3

# Every run starts from these settings...
train:
  model: tiny
  data: maze_train
  method: grpo
  steps: 400
  prompts: 32
  group_size: 8
  max_new_tokens: 16
  lr: 3e-4

# ...and states where it differs.
runs:
  grpo: {gamma: 0.0}
  fgrpo: {gamma: 1.0}
seeds: [0, 1, 2]

benchmarks: [maze_test]
rollout:
  n: 1024
  max_new_tokens: 16

compare:
  baseline: grpo
  alpha: 0.05

# How much less likely training makes the start model's rarest solutions.
drift:
  maze_train: {prompts: 256, samples: 800}

# The paper's one-prompt simulation, at a few group sizes.
simulate:
  short: {group_size: [2, 256, 32768, 65536], seeds: 1}

# How the work is done. Changing these, apart from dtype, reruns nothing.
runtime:
  device: auto
  threads: 1  # a model this small gains little from more
  micro_batch_tokens: 4096
  sample_batch: 16384  # for mazes; remove this line for a pretrained model
  checkpoint_seconds: 5
