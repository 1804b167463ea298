# Two existing models, evaluated and compared on a CPU. Nothing is trained.
# Put your own under `models`: a hub id, or a folder.

data:
  sums:
    file: data/sums_test.jsonl
    # A base model has no chat template, so both get plain text. Chat models need none of these four.
    chat: false
    system_prompt: null
    prompt_template: |-
      Question: What is 40 + 35?
      Answer: 75
      Question: What is 33 + 9?
      Answer: 42
      Question: {{ problem }}
      Answer:
    stop: ["\n"]
    plain_number: true

models:
  pretrained: {source: HuggingFaceTB/SmolLM2-135M}  # the first is the baseline
  instruct: {source: HuggingFaceTB/SmolLM2-135M-Instruct}

benchmarks: [sums]
rollout:
  n: 32
  temperature: 0.7
  max_new_tokens: 8
