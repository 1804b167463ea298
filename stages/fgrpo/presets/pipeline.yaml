# Settings belong in params.yaml; this file needs no edits.
# A job depends on its spec, which `plan` writes, and not on params.yaml itself.
# No command holds a name, which a shell would read: `--spec FOLDER` takes it from DVC_STAGE.

vars:
  # Where the environment is not active, the link that fgrpo leaves in .work stands in.
  - fgrpo: sh -c 'PATH="$PATH:.work/bin:.venv/bin" exec fgrpo "$@"' fgrpo
  - extra: {seeds: {}, steps: {}, rollouts: {}}
    select: {best_on: {}}
    drift: {}
    simulate: {}

stages:
  plan:
    cmd: ${fgrpo} plan
    always_changed: true
    outs:
      - artifacts/specs: &plan_file {cache: false, persist: true}

  prepare:
    foreach: ${data}
    do:
      cmd: ${fgrpo} prepare --spec artifacts/specs/prepare
      deps:
        - artifacts/specs/prepare/${key}.json
      outs:
        - data/prepared/${key}
        - artifacts/manifests/prepare/${key}.json

  overlap:
    cmd: ${fgrpo} prepare --spec artifacts/specs/overlap/overlap.json
    deps:
      - artifacts/specs/overlap/overlap.json
      - artifacts/manifests/prepare
    outs:
      - artifacts/overlap
      - artifacts/manifests/overlap/overlap.json

  # Which data a model or run reads is a setting, so a small file of checksums stands for it.
  plan_start:
    cmd: ${fgrpo} plan --inputs start
    deps:
      - artifacts/specs/start
      - artifacts/overlap  # only so that its warning comes before training
      - artifacts/manifests/prepare
    outs:
      - artifacts/inputs/start: *plan_file

  start:
    foreach: ${models}
    do:
      cmd: ${fgrpo} train --spec artifacts/specs/start
      deps:
        - artifacts/specs/start/${key}.json
        - artifacts/inputs/start/${key}.json
      outs:
        - artifacts/weights/base-${key}
        - artifacts/manifests/start/${key}.json

  plan_train:
    cmd: ${fgrpo} plan --inputs train
    deps:
      - artifacts/specs/train
      - artifacts/manifests/prepare
      - artifacts/manifests/start
    outs:
      - artifacts/inputs/train: *plan_file

  train: &train
    matrix:
      run: ${runs}
      seed: ${seeds}
    cmd: ${fgrpo} train --spec artifacts/specs/train
    deps:
      - artifacts/specs/train/${key}.json
      - artifacts/inputs/train/${key}.json
    outs:
      - artifacts/checkpoints/${key}
      - artifacts/runs/${key}
      - artifacts/manifests/train/${key}.json
    metrics:
      - artifacts/metrics/train/${key}.json
    plots:
      - artifacts/steps/${key}.csv: {x: step, y: reward, template: .dvc/plots/steps.json}

  validate:
    matrix:
      run: ${runs}
      seed: ${seeds}
      data: ${select.best_on}
    cmd: &validate_cmd ${fgrpo} train --spec artifacts/specs/validate
    deps:
      - artifacts/specs/validate/${key}.json
      - artifacts/checkpoints/${item.run}-${item.seed}
      - data/prepared/${item.data}
    outs: &validate_outs
      - artifacts/scores/${key}.json
      - artifacts/manifests/validate/${key}.json

  plan_select:
    cmd: ${fgrpo} plan --inputs select
    deps:
      - artifacts/specs/select
      - artifacts/manifests/train
      - artifacts/manifests/validate
    outs:
      - artifacts/inputs/select: *plan_file

  select: &select
    matrix:
      run: ${runs}
      seed: ${seeds}
    cmd: ${fgrpo} train --spec artifacts/specs/select
    deps:
      - artifacts/specs/select/${key}.json
      - artifacts/inputs/select/${key}.json
    outs:
      - artifacts/weights/${key}
      - artifacts/manifests/select/${key}.json

  rollout: &rollout
    matrix: &runs
      run: ${runs}
      seed: ${seeds}
      data: ${benchmarks}
    cmd: &rollout_cmd ${fgrpo} rollout --spec artifacts/specs/rollout
    deps:
      - artifacts/specs/rollout/${key}.json
      - artifacts/weights/${item.run}-${item.seed}
      - data/prepared/${item.data}/prompts.parquet
    outs: &rollout_outs
      - artifacts/rollouts/${key}
      - artifacts/manifests/rollout/${key}.json

  eval:
    matrix: *runs
    <<: &eval
      cmd: ${fgrpo} eval --spec artifacts/specs/eval
      deps:
        - artifacts/specs/eval/${key}.json
        - artifacts/rollouts/${key}
        - data/prepared/${item.data}/golds.parquet
      outs:
        - artifacts/evals/${key}
        - artifacts/manifests/eval/${key}.json
      metrics:
        - artifacts/metrics/eval/${key}.json

  rare:
    matrix:
      model: ${models}
      data: ${drift}
    cmd: ${fgrpo} drift --spec artifacts/specs/rare
    deps:
      - artifacts/specs/rare/${key}.json
      - artifacts/weights/base-${item.model}
      - data/prepared/${item.data}
    outs:
      - artifacts/rare/${key}
      - artifacts/manifests/rare/${key}.json

  plan_drift:
    cmd: ${fgrpo} plan --inputs drift
    deps:
      - artifacts/specs/drift
      - artifacts/manifests/rare
      - artifacts/manifests/select
    outs:
      - artifacts/inputs/drift: *plan_file

  drift: &drift
    matrix:
      run: ${runs}
      seed: ${seeds}
      data: ${drift}
    cmd: ${fgrpo} drift --spec artifacts/specs/drift
    deps:
      - artifacts/specs/drift/${key}.json
      - artifacts/inputs/drift/${key}.json
    outs:
      - artifacts/manifests/drift/${key}.json
    metrics:
      - artifacts/metrics/drift/${key}.json

  # The same stages for the start models...
  rollout_base:
    <<: *rollout
    matrix: &start_models
      run: [base]
      seed: ${models}
      data: ${benchmarks}
  eval_base:
    <<: *eval
    matrix: *start_models

  # ...for seeds that one run has alone...
  train_seed:
    <<: *train
    matrix:
      policy: ${extra.seeds}
  validate_seed:
    matrix:
      policy: ${extra.seeds}
      data: ${select.best_on}
    cmd: *validate_cmd
    deps:
      - artifacts/specs/validate/${key}.json
      - artifacts/checkpoints/${item.policy}
      - data/prepared/${item.data}
    outs: *validate_outs
  select_seed:
    <<: *select
    matrix:
      policy: ${extra.seeds}
  drift_seed:
    <<: *drift
    matrix:
      policy: ${extra.seeds}
      data: ${drift}
  rollout_seed:
    matrix: &extra_seeds
      policy: ${extra.seeds}
      data: ${benchmarks}
    <<: &policy_rollout
      cmd: *rollout_cmd
      deps:
        - artifacts/specs/rollout/${key}.json
        - artifacts/weights/${item.policy}
        - data/prepared/${item.data}/prompts.parquet
      outs: *rollout_outs
  eval_seed:
    <<: *eval
    matrix: *extra_seeds

  # ...for checkpoints other than the selected one...
  select_step:
    <<: *select
    matrix:
      policy: ${extra.steps}
  rollout_step:
    <<: *policy_rollout
    matrix: &extra_steps
      policy: ${extra.steps}
      data: ${benchmarks}
  eval_step:
    <<: *eval
    matrix: *extra_steps

  # ...and for data sets that are not benchmarks.
  rollout_extra:
    foreach: ${extra.rollouts}
    do: *policy_rollout
  eval_extra:
    foreach: ${extra.rollouts}
    do: *eval

  simulate:
    foreach: ${simulate}
    do:
      cmd: ${fgrpo} simulate --spec artifacts/specs/simulate
      deps:
        - artifacts/specs/simulate/${key}.json
      outs:
        - artifacts/simulations/${key}
        - artifacts/manifests/simulate/${key}.json

  compare:
    cmd: ${fgrpo} compare --spec artifacts/specs/compare/compare.json
    deps:
      - artifacts/specs/compare/compare.json
      - artifacts/manifests/eval
      - artifacts/manifests/drift
      - artifacts/steps
    outs:
      - artifacts/compare
      - artifacts/manifests/compare/compare.json
