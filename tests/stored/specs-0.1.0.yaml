# Version 0.1.0 planned the specs in the file beside this one from these settings.
data:
  maze: {task: maze, split: train, count: 8}
  math500:
  deepscaler:
models:
  tiny: {warm_start: {data: maze}}
  hub: {source: Qwen/Qwen2.5-0.5B}
train: {model: hub, data: deepscaler, eval_data: [math500]}
runs:
  grpo:
  fgrpo: {gamma: 1.0, method: cispo, model: tiny, data: maze}
seeds: [0]
benchmarks: [math500]
select: {best_on: {math500: 4}}
drift: {deepscaler: {}}
simulate: {sweep: {}}
