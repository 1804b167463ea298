# Mazes with feedback: the model walks, is told where it went wrong, and goes on from there.

data:
  lessons: {task: maze, split: train, size: 4, count: 24000}
  maze_train: &game
    task: maze
    split: train
    count: 3200
    options: {size: 4}
    environment: walk.py:Maze
    max_turns: 4
  maze_test: {<<: *game, split: test, count: 128}

models:
  tiny:
    warm_start: {data: lessons}  # it learns single attempts, and never sees feedback

train:
  model: tiny
  data: maze_train
  steps: 100
  prompts: 32
  group_size: 8
  max_new_tokens: 96  # for a whole episode, feedback included
  lr: 3e-4

runs:
  grpo: {gamma: 0.0}
  fgrpo: {gamma: 1.0}
seeds: [0, 1, 2]

benchmarks: [maze_test]
rollout:
  n: 64
  max_new_tokens: 96

compare:
  baseline: grpo
  k: [1, 16]
  turns: [1, 2, 4]

runtime:
  threads: 1
  micro_batch_tokens: 4096
  sample_batch: 1024
  environment_workers: 2  # a step takes microseconds
  checkpoint_seconds: 5
