# A code task, graded by unit tests. Read the warning in unit_tests.py first: it is not a sandbox.

data:
  code_train: &code
    file: problems.jsonl
    reward: unit_tests.py:passes
    system_prompt: Reply with one Python code block.
    limit: 6
  code_test: {<<: *code, skip: 6}

models:
  smol: {source: HuggingFaceTB/SmolLM2-135M-Instruct}

train: {model: smol, data: code_train, steps: 5, prompts: 2, max_new_tokens: 128, lr: 1e-5}
runs:
  fgrpo: {gamma: 1.0}
seeds: [0]

benchmarks: [code_test]
rollout: {n: 16, max_new_tokens: 128}
compare: {baseline: base}
