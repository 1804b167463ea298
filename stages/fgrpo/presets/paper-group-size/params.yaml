# GRPO with 2 to 32 rollouts a prompt, beside F-GRPO with 8.
# `fgrpo check` says what it needs and costs.
# docs/reference/paper-presets.md says where it departs from the paper.

data:
  deepscaler: {math_grader: math-verify}  # less long prompts and conflicting duplicates
  aime24: {math_grader: math-verify}
  aime25: {math_grader: math-verify}
  amc23: {math_grader: math-verify}
  math500: {math_grader: math-verify}
  minerva: {math_grader: math-verify}
  olympiadbench: {math_grader: math-verify}
  gpqa_diamond: {}  # gated
  ifeval: {}
  synlogic: {verifiers: SynLogic}  # a clone of https://github.com/MiniMax-AI/SynLogic

models:
  qwen25: {source: Qwen/Qwen2.5-7B}

# The other defaults are the paper's recipe.
train:
  model: qwen25
  data: deepscaler
  epochs: 10
  eval_data: [aime25]
  checkpoint_dtype: bfloat16
  keep_optimizer: false

runs:
  grpo: {group_size: 8}
  fgrpo: {group_size: 8, gamma: 0.5}
  grpo_n2: {group_size: 2}
  grpo_n4: {group_size: 4}
  grpo_n16: {group_size: 16}
  grpo_n32: {group_size: 32}
seeds: [0]

# As in the paper, the best epoch is chosen on the test benchmarks, which biases the tests.
select:
  best_on: {aime24: 32, aime25: 32, amc23: 32, math500: 4, minerva: 4, olympiadbench: 4}
  not_after: {fgrpo: grpo}  # the focal run gets no more steps than its baseline

benchmarks: [aime24, aime25, amc23, math500, minerva, olympiadbench, gpqa_diamond, ifeval, synlogic]
rollout:
  n: 1024
  max_new_tokens: 8192

compare:
  underline: subsampling
  baseline: grpo
  k: [1, 256]
  m: 256
  averages:
    math: [aime24, aime25, amc23, math500, minerva, olympiadbench]
    out_of_domain: [gpqa_diamond, ifeval, synlogic]

drift: {deepscaler: {}}

runtime:
  processes: 0  # one a GPU
