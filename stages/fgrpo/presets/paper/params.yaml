# The paper's main experiment: three models × six methods on nine benchmarks.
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
  qwen3: {source: Qwen/Qwen3-4B-Base, max_new_tokens: 4096}
  llama: {source: meta-llama/Llama-3.2-3B-Instruct}  # gated

train:
  model: qwen25
  data: deepscaler
  epochs: 10
  prompts: 256
  group_size: 8
  mini_batch_prompts: 64
  max_new_tokens: 8192
  lr: 1e-6
  warmup_steps: 15
  eval_data: [aime25]
  eval_steps: 25
  eval_samples: 64
  checkpoint_dtype: bfloat16
  keep_optimizer: false

runs:
  qwen25_grpo: {model: qwen25, method: grpo}
  qwen25_fgrpo: {model: qwen25, method: grpo, gamma: 0.5}
  qwen25_dapo: {model: qwen25, method: dapo}
  qwen25_fdapo: {model: qwen25, method: dapo, gamma: 0.5}
  qwen25_cispo: {model: qwen25, method: cispo}
  qwen25_fcispo: {model: qwen25, method: cispo, gamma: 1.0}
  qwen3_grpo: {model: qwen3, method: grpo}
  qwen3_fgrpo: {model: qwen3, method: grpo, gamma: 0.5}
  qwen3_dapo: {model: qwen3, method: dapo}
  qwen3_fdapo: {model: qwen3, method: dapo, gamma: 0.5}
  qwen3_cispo: {model: qwen3, method: cispo}
  qwen3_fcispo: {model: qwen3, method: cispo, gamma: 0.5}
  llama_grpo: {model: llama, method: grpo}
  llama_fgrpo: {model: llama, method: grpo, gamma: 0.5}
  llama_dapo: {model: llama, method: dapo}
  llama_fdapo: {model: llama, method: dapo, gamma: 1.0}
  llama_cispo: {model: llama, method: cispo}
  llama_fcispo: {model: llama, method: cispo, gamma: 0.5}
seeds: [0]

# As in the paper, the best epoch is chosen on the test benchmarks, which biases the tests.
select:
  best_on: {aime24: 32, aime25: 32, amc23: 32, math500: 4, minerva: 4, olympiadbench: 4}
  not_after:  # a focal run gets no more steps than its baseline
    qwen25_fgrpo: qwen25_grpo
    qwen25_fdapo: qwen25_dapo
    qwen25_fcispo: qwen25_cispo
    qwen3_fgrpo: qwen3_grpo
    qwen3_fdapo: qwen3_dapo
    qwen3_fcispo: qwen3_cispo
    llama_fgrpo: llama_grpo
    llama_fdapo: llama_dapo
    llama_fcispo: llama_cispo

benchmarks: [aime24, aime25, amc23, math500, minerva, olympiadbench, gpqa_diamond, ifeval, synlogic]
rollout:
  n: 1024
  max_new_tokens: 8192

compare:
  underline: subsampling
  pairs:
    qwen25_fgrpo: qwen25_grpo
    qwen25_fdapo: qwen25_dapo
    qwen25_fcispo: qwen25_cispo
    qwen3_fgrpo: qwen3_grpo
    qwen3_fdapo: qwen3_dapo
    qwen3_fcispo: qwen3_cispo
    llama_fgrpo: llama_grpo
    llama_fdapo: llama_dapo
    llama_fcispo: llama_cispo
  k: [1, 256]
  m: 256
  averages:
    math: [aime24, aime25, amc23, math500, minerva, olympiadbench]
    out_of_domain: [gpqa_diamond, ifeval, synlogic]

drift: {deepscaler: {}}  # how much less likely the start model's rare solutions become
simulate: {paper: {}}  # the categorical simulation's whole sweep

runtime:
  processes: 0  # one a GPU
