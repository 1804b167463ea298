# Eight methods at three learning rates, on the default preset's mazes, from five start models.
# A method's three runs give its frontier, on which pass@k is read at equal pass@1.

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
  steps: 200
  prompts: 32
  mini_batch_prompts: 16  # with one update a step nothing is clipped, and DAPO would be GRPO
  group_size: 8
  max_new_tokens: 16

# No coefficient is tuned for mazes, and every run is reported at its last step.
runs:
  grpo_low: {lr: 3e-5}
  grpo_mid: {lr: 1e-4}
  grpo_high: {lr: 3e-4}
  fgrpo_low: {gamma: 1.0, lr: 3e-5}
  fgrpo_mid: {gamma: 1.0, lr: 1e-4}
  fgrpo_high: {gamma: 1.0, lr: 3e-4}
  dapo_low: {method: dapo, lr: 3e-5}
  dapo_mid: {method: dapo, lr: 1e-4}
  dapo_high: {method: dapo, lr: 3e-4}
  maxrl_low: {method: maxrl, lr: 3e-5}
  maxrl_mid: {method: maxrl, lr: 1e-4}
  maxrl_high: {method: maxrl, lr: 3e-4}
  passk_low: {method: passk, lr: 3e-5}
  passk_mid: {method: passk, lr: 1e-4}
  passk_high: {method: passk, lr: 3e-4}
  pkpo_low: {method: pkpo, lr: 3e-5}
  pkpo_mid: {method: pkpo, lr: 1e-4}
  pkpo_high: {method: pkpo, lr: 3e-4}
  w_reinforce_low: {method: w_reinforce, lr: 3e-5}
  w_reinforce_mid: {method: w_reinforce, lr: 1e-4}
  w_reinforce_high: {method: w_reinforce, lr: 3e-4}
  unlikeliness_low: {method: unlikeliness, lr: 3e-5}
  unlikeliness_mid: {method: unlikeliness, lr: 1e-4}
  unlikeliness_high: {method: unlikeliness, lr: 3e-4}
seeds: [0, 1, 2, 3, 4]

benchmarks: [maze_test]
rollout:
  n: 1024
  max_new_tokens: 16

compare:
  baseline: grpo_mid

runtime:
  threads: 1
  sample_batch: 16384
  checkpoint_seconds: 5
