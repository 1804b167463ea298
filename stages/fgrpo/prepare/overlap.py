"""The overlap stage: training prompts that also appear in a benchmark. It only reports."""

import polars as pl

from fgrpo.files import write_jsonl
from fgrpo.formats.problems import Prompt, read_prompts, text_hash
from fgrpo.jobs.specs import OverlapSpec
from fgrpo.jobs.specs.job import Details, Job

OVERLAP = "overlap.jsonl"
CONTAINED_FROM = 40
"""A benchmark text this long is also found inside a prompt that wraps it in instructions."""


def run(spec: OverlapSpec, job: Job) -> Details:
    texts = {name: _texts(job, name) for name in spec.inputs}
    rows, counts = [], {}
    for train in spec.training:
        shared = set()
        for benchmark in spec.benchmarks:
            pairs = _matches(texts[train], texts[benchmark])
            names = ("data", "problem_id", "benchmark", "benchmark_problem_id")
            rows += [dict(zip(names, (train, a, benchmark, b), strict=True)) for a, b in pairs]
            shared |= (found := {ours for ours, _ in pairs})
            if found:
                job.report.note(
                    f"Warning: {len(found):,} training prompts of {train} appear in {benchmark}. "
                    f"They are listed in {spec.outputs['overlap']}/{OVERLAP}."
                )
        counts[train] = len(shared)
    write_jsonl(job.output("overlap") / OVERLAP, rows)
    return {"in_benchmark": counts}


def _texts(job: Job, name: str) -> pl.DataFrame:
    prompts = read_prompts(job.input(name))
    table = pl.DataFrame({"id": [p.problem_id for p in prompts], "text": list(map(_text, prompts))})
    return table.with_columns(pl.col("text").str.to_lowercase().str.replace_all(r"\s|\$", ""))


def _text(prompt: Prompt) -> str:
    """An environment may hide the problem, so there the whole row says which one it is."""
    row = prompt.setup and prompt.setup.row
    return text_hash(f"{prompt.text} {row}") if row else prompt.text


def _matches(train: pl.DataFrame, benchmark: pl.DataFrame) -> list[tuple[str, str]]:
    candidates = [train]
    long = benchmark["text"].filter(benchmark["text"].str.len_chars() >= CONTAINED_FROM)
    if len(long):
        inside = pl.col("text").str.extract_many(long.to_list(), overlapping=True)
        candidates.append(train.with_columns(inside).explode("text"))
    pairs = pl.concat(candidates).join(benchmark, on="text").select("id", "id_right")
    return sorted(set(pairs.rows()))
