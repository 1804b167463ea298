# The sweep over the focal exponent, for one model. Change its source to sweep another.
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
  grpo: {method: grpo}
  fgrpo_g05: {method: grpo, gamma: 0.5}
  fgrpo_g1: {method: grpo, gamma: 1.0}
  fgrpo_g2: {method: grpo, gamma: 2.0}
  dapo: {method: dapo}
  fdapo_g05: {method: dapo, gamma: 0.5}
  fdapo_g1: {method: dapo, gamma: 1.0}
  fdapo_g2: {method: dapo, gamma: 2.0}
  cispo: {method: cispo}
  fcispo_g05: {method: cispo, gamma: 0.5}
  fcispo_g1: {method: cispo, gamma: 1.0}
  fcispo_g2: {method: cispo, gamma: 2.0}
seeds: [0]

# As in the paper, the best epoch is chosen on the test benchmarks, which biases the tests.
select:
  best_on: {aime24: 32, aime25: 32, amc23: 32, math500: 4, minerva: 4, olympiadbench: 4}
  not_after:  # a focal run gets no more steps than its baseline
    fgrpo_g05: grpo
    fgrpo_g1: grpo
    fgrpo_g2: grpo
    fdapo_g05: dapo
    fdapo_g1: dapo
    fdapo_g2: dapo
    fcispo_g05: cispo
    fcispo_g1: cispo
    fcispo_g2: cispo

benchmarks: [aime24, aime25, amc23, math500, minerva, olympiadbench, gpqa_diamond, ifeval, synlogic]
rollout:
  n: 1024
  max_new_tokens: 8192

compare:
  underline: subsampling
  pairs:
    fgrpo_g05: grpo
    fgrpo_g1: grpo
    fgrpo_g2: grpo
    fdapo_g05: dapo
    fdapo_g1: dapo
    fdapo_g2: dapo
    fcispo_g05: cispo
    fcispo_g1: cispo
    fcispo_g2: cispo
  k: [1, 256]
  m: 256
  averages:
    math: [aime24, aime25, amc23, math500, minerva, olympiadbench]
    out_of_domain: [gpqa_diamond, ifeval, synlogic]

runtime:
  processes: 0  # one a GPU
