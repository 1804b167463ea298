# SmolLM2-135M on the easiest Countdown, on a CPU: GRPO against F-GRPO at equal pass@1.

data:
  puzzles: &puzzles
    task: countdown
    split: train
    count: 256
    options: {numbers: 2, max_number: 30, max_target: 60}
    prompt_template: |-
      Use 2 and 7 to make 5: <answer>7-2</answer>
      Use 3 and 6 to make 9: <answer>3+6</answer>
      Use {{ numbers | join(" and ") }} to make {{ target }}:
    chat: false
    stop: ["</answer>"]
  held_out: {<<: *puzzles, split: test, count: 64}

models:
  smol: {source: HuggingFaceTB/SmolLM2-135M}

train:
  model: smol
  data: puzzles
  steps: 24
  prompts: 8
  max_new_tokens: 14
  warmup_steps: 0
  keep_optimizer: false

# The focal weight about halves the update, so F-GRPO's rates are twice GRPO's.
# Each method's two rates are far apart, so that every seed spans a common pass@1.
runs:
  grpo_low: {gamma: 0.0, lr: 1.25e-6}
  grpo_high: {gamma: 0.0, lr: 5e-6}
  fgrpo_low: {gamma: 1.0, lr: 2.5e-6}
  fgrpo_high: {gamma: 1.0, lr: 1e-5}
seeds: [0, 1, 2, 3, 4]

benchmarks: [held_out]
rollout:
  n: 64
  max_new_tokens: 14

compare:
  baseline: grpo_high
  k: [1, 16]

runtime:
  threads: 1
  sample_batch: 256
  checkpoint_seconds: 3000
