# The default preset's GRPO and F-GRPO, from five start models.

data:
  maze_train: {task: maze, split: train, size: 4, count: 24000}
  maze_test: {task: maze, split: test, size: 4, count: 256}

# Five start models that differ only in their seed.
models:
  tiny0:
    warm_start: &tiny
      data: maze_train
      layers: 2
      width: 64
      mlp: 128
      heads: 2
      steps: 900
      batch: 32
      lr: 2e-3
  tiny1:
    warm_start: {<<: *tiny, seed: 1}
  tiny2:
    warm_start: {<<: *tiny, seed: 2}
  tiny3:
    warm_start: {<<: *tiny, seed: 3}
  tiny4:
    warm_start: {<<: *tiny, seed: 4}

train:
  model: [tiny0, tiny1, tiny2, tiny3, tiny4]  # one for each seed
  data: maze_train
  steps: 400
  prompts: 32
  group_size: 8
  max_new_tokens: 16
  lr: 3e-4

runs:
  grpo: {gamma: 0.0}
  fgrpo: {gamma: 1.0}
seeds: [0, 1, 2, 3, 4]

benchmarks: [maze_test]
rollout:
  n: 1024
  max_new_tokens: 16

compare:
  baseline: grpo

drift:
  maze_train: {prompts: 256, samples: 800}

runtime:
  threads: 1
  sample_batch: 16384
  checkpoint_seconds: 5
