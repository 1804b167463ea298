"""How each evaluation tool logs its samples. A tool is one function and one entry in a table."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fgrpo.errors import InputError
from fgrpo.formats.record import Record, column_key, make_record, unpacked
from fgrpo.formats.samples.messages import (
    RESPONSES,
    Reply,
    asked_in,
    is_one_reply,
    listed,
    messages_in,
    replies_in,
)
from fgrpo.formats.samples.scores import VERDICTS, Scoring
from fgrpo.formats.text import Warn

IDS = ("problem_id", "unique_id", "question_id", "task_id", "id")
ROW_NUMBERS = ("idx", "index", "doc_id")
_PROMPTS = ("prompt", "input", "query", "responses_create_params.input")  # the last is NeMo Gym's
TEXTS = ("problem", "question", *_PROMPTS)
BENCHMARKS = ("benchmark", "data_source", "dataset")
SETTINGS = ("temperature", "top_p", "top_k", "max_new_tokens", "dtype", "sampler", "grader")
_LISTS = ("samples", "rollouts", "attempts", *RESPONSES)
_OLD_LM_EVAL_METRICS = ("exact_match", "acc", "acc_norm", "prompt_level_strict_acc", "pass@1")
_INSPECT_VERDICTS = {"C": 1, "P": 0.5, "I": 0, "N": 0}


class SampleFile(NamedTuple):
    """A file that is being read."""

    path: Path
    first: Record
    records: Iterator[Record]
    """Every record, from `first` on."""
    scoring: Scoring
    warn: Warn
    leave_out: Callable[[InputError], None]


class Logged(NamedTuple):
    """One or more samples of a problem, whichever tool logged them."""

    record: Record
    """The row, for the columns that any layout may have, such as `seed`, `sample` and `model`."""
    problem_id: str
    text: str
    """What tells the problem from others where it has no id."""
    question: str = ""
    """The question alone, where `text` holds more."""
    prompt: list[dict[str, str]] = []  # noqa: RUF012
    """The messages that the model saw, as far as the tool logs them."""
    row_number: bool = False
    """Whether the id tells only where the problem stood in its file."""
    benchmark: str | None = None
    replies: Sequence[Reply] = ()
    response_column: str = ""
    gold: Record | None = None
    """The columns that a task reads its gold from, where they are not the row's."""
    stated_mark: str = ""
    """The `gold_mark` of the gold as the row states it."""
    metrics: Mapping[str, Any] | None = None
    """Scores by name, where the tool names them. Otherwise they are columns of the row."""
    size: int = 1
    """The number of samples behind a metric that is a mean."""
    filter: str = ""
    """lm-eval's filter, which is part of a metric's name."""
    settings: Mapping[str, Any] = {}
    again: bool = False
    """Whether these samples were given before, and now come under stricter tests."""


def read_plain(file: SampleFile) -> Iterator[Logged]:
    """A row a sample, as verl, NeMo and human-eval write; or lists, as Qwen2.5-Math does."""
    named_id, named = file.scoring.id_column, file.scoring.response_column
    nested = nested_samples(file.first)
    first = _unnested(file.first, nested, file.scoring) if nested else file.first
    advice = "`fgrpo eval` takes its name as --id-column."
    first.require([named_id] if named_id else (*IDS, *ROW_NUMBERS, *TEXTS), advice)
    key = named_id or first.first_of((*IDS, *ROW_NUMBERS))
    lists = (name for name in RESPONSES if isinstance(first.get(name), list))
    usual = next(lists, nested) if nested else first.first_of(RESPONSES)
    if not usual and set(first.fields) - {"_identifier"} == {"task_id", "solution"}:
        usual = "solution"  # evalplus's samples. In other files, that column is a gold.
    response = first.require([named])[0] if named else usual
    asked, shown, benchmark = map(first.first_of, (TEXTS, _PROMPTS, BENCHMARKS))
    stated = list(filter(first.has, SETTINGS))
    for record in file.records:
        record, place = _unnested(record, nested, file.scoring) if nested else record, record.place
        yield Logged(
            record,
            record.name(key) if key else "",
            asked_in(record.get(asked), place, asked == "input") if asked else "",
            prompt=messages_in(record.get(shown), place, shown == "input") if shown else [],
            row_number=not named_id and key not in IDS,
            benchmark=record.name(benchmark) if benchmark else None,
            replies=_replies(record, response),
            response_column=column_key(response or ""),
            settings={name: record.get(name) for name in stated},
        )


def nested_samples(record: Record) -> str | None:
    """The column that lists a problem's samples as objects, if there is one."""
    flat = record.first_of((*RESPONSES, *VERDICTS))
    for name, value in record.fields.items():
        # In a cell of the column `response`, a list of objects is the model's own text.
        items = unpacked(value) if record.delimiter and name.endswith("s") else value
        if isinstance(items, list) and _objects(items) and not is_one_reply(items):
            keys = set(map(column_key, _objects(items)[0]))
            if name in _LISTS or (not flat and not keys.isdisjoint((*VERDICTS, "response"))):
                return name
    return None


def _unnested(record: Record, column: str, scoring: Scoring) -> Record:
    """The row with its samples' verdicts as lists, in place of any summary of them."""
    items = listed(unpacked(record.get(column)) if record.delimiter else record.get(column))
    samples = [make_record(record.place, item.items()) for item in _objects(items)]
    wanted = filter(None, (*VERDICTS, scoring.metric, scoring.response_column, "status", "result"))
    lists = {
        column_key(name): [sample.get(name) for sample in samples]
        for name in wanted
        if any(sample.has(name) for sample in samples)
    }
    replaced = VERDICTS if lists.keys() & VERDICTS else ()
    own = {name: value for name, value in record.fields.items() if name not in replaced}
    return record._replace(fields=own | {column: items} | lists)


def _replies(record: Record, column: str | None) -> list[Reply]:
    responses, reasons = record.get(column) if column else None, record.get("finish_reason")
    if not isinstance(reasons, list):
        return replies_in(responses, reasons)
    responses = listed(responses) if column else [None] * len(reasons)
    if len(reasons) != len(responses):
        raise InputError(f"{record.place}: response and finish_reason differ in length.")
    return [reply for pair in zip(responses, reasons, strict=True) for reply in replies_in(*pair)]


def read_logged(file: SampleFile) -> Iterator[Logged]:
    """Tells the tool from a file's first row. Naming the responses' column overrules that."""
    fitting = (read for marks, read in _LAYOUTS if all(map(file.first.has, marks)))
    return (read_plain if file.scoring.response_column else next(fitting, read_plain))(file)


def _lm_eval(file: SampleFile) -> Iterator[Logged]:
    """A problem has a row for each filter. lm-eval calls a result `metric,filter`."""
    wanted, _, chosen = (file.scoring.metric or "").partition(",")
    chosen, logged = chosen or file.first.text("filter"), unpacked(file.first.get("metrics"))
    old = filter(file.first.has, [wanted, *_OLD_LM_EVAL_METRICS])
    names = list(map(str, logged if isinstance(logged, list) else old))
    for record in file.records:
        if record.text("filter") != chosen:
            continue
        doc, place = make_record(record.place, record.mapping("doc").items()), record.place
        options = record.mapping("arguments.gen_args_0.arg_1")
        asked = next(filter(None, map(doc.get, TEXTS)), record.mapping("doc") or None)
        # Beside GPQA's `Correct Answer`, the choices are one run's shuffle.
        choices = None if doc.has("correct_answer") else doc.get("choices")
        yield Logged(
            record,
            record.text("doc_id"),
            (question := asked_in(asked, place)) + asked_in(choices, place),
            question,
            messages_in(_first(listed(record.get("arguments.gen_args_0.arg_0"))), place),
            row_number=True,
            replies=replies_in(_first(record.get("resps"))),
            gold=doc._replace(fields=doc.fields | {"target": record.get("target")}),
            metrics={name: record.get(name) for name in names},
            size=_length(_first(record.get("filtered_resps") or record.get("resps"))),
            filter="" if chosen == "none" else chosen,
            settings=_sampling(options, "max_gen_toks"),
        )


def _lighteval(file: SampleFile) -> Iterator[Logged]:
    """Since mid-2025 a row has `doc`, `model_response` and `metric`."""
    new = file.first.has("doc.query")
    for record in file.records:
        texts = unpacked(record.get("model_response.text" if new else "predictions"))
        texts = _first(texts) if isinstance(_first(texts), list) else texts
        gold, choices = record.get("gold"), unpacked(record.get("doc.choices"))
        if isinstance(choices, list):
            right = list(map(str, listed(record.get("doc.gold_index"))))
            gold = [
                g for i, choice in enumerate(choices) if str(i) in right for g in listed(choice)
            ]
        yield Logged(
            record,
            record.text("doc.id"),
            record.text("doc.query" if new else "example"),
            prompt=messages_in(
                record.get("model_response.input" if new else "full_prompt"), record.place
            ),
            row_number=True,
            replies=replies_in(texts),
            gold=Record(record.place, {"target": gold}),
            metrics=record.mapping("metric" if new else "metrics"),
            size=_length(texts),
            settings={"max_new_tokens": record.get("doc.generation_size")},
        )


def _inspect(file: SampleFile) -> Iterator[Logged]:
    """Epochs are samples. As inspect_ai does, this leaves out those that ended in an error."""
    if (status := file.first.text("status")) != "success":
        file.warn(f"{file.path}: the evaluation did not finish; its status is '{status}'.")
    failed = 0
    for log in file.records:
        options = log.mapping("eval.model_generate_config") | log.mapping("plan.config")
        for sample in _objects(log.get("samples")):
            place = f"{file.path}, sample {sample.get('id')}"
            record = make_record(place, [*sample.items(), ("sample", sample.get("epoch"))])
            if record.get("error"):
                failed += 1
                continue
            choice = _first(_objects(record.get("output.choices"))) or {"text": ""}
            question = asked_in(record.get("input"), place)
            yield Logged(
                record,
                record.text("id"),
                question + asked_in(record.get("choices"), place),
                question,
                benchmark=log.text("eval.task").rpartition("/")[2],
                replies=replies_in(choice),
                gold=Record(place, {name: record.get(name) for name in ("choices", "target")}),
                metrics=_inspect_scores(record.mapping("scores")),
                settings=_sampling(options, "max_tokens"),
            )
    if failed:
        file.warn(f"{file.path}: {failed:,} samples ended in an error, and are left out.")


def _inspect_scores(scores: dict[str, Any]) -> dict[str, Any]:
    """A scorer may give several values, which are then called `scorer.key`."""
    found: dict[str, Any] = {}
    for name, score in scores.items():
        value = score.get("value") if isinstance(score, dict) else score
        parts = value.items() if isinstance(value, dict) else [("", value)]
        found |= {f"{name}.{key}".rstrip("."): _INSPECT_VERDICTS.get(str(v), v) for key, v in parts}
    return found


def _evalplus(file: SampleFile) -> Iterator[Logged]:
    """Two benchmarks, such as HumanEval and HumanEval+. To pass the second takes both tests."""
    if (wanted := file.scoring.metric) not in (None, "base", "plus"):
        raise InputError(f"{file.path}: evalplus has the metrics base and plus.")
    for task, samples in file.first.mapping("eval").items():
        place = f"{file.path}, {task}"
        for sample in listed(samples):
            record = make_record(place, sample.items() if isinstance(sample, dict) else ())
            record.require(["base_status"], "Files of evalplus 0.2.1 and later have it.")
            base, plus = record.text("base_status"), record.text("plus_status")
            for metric, status in (("base", base), ("plus", plus if base == "pass" else base)):
                if wanted in (None, metric) and (metric == "base" or plus):
                    yield Logged(
                        record._replace(fields={"status": status}),
                        task,
                        "",
                        benchmark=task.partition("/")[0] + "+" * (metric == "plus"),
                        replies=replies_in(record.get("solution")),
                        metrics={wanted or "passed": status == "pass"},
                        again=metric == "plus" and not wanted,
                    )


def _openai_batch(file: SampleFile) -> Iterator[Logged]:
    """The output of a batch of chat completions, completions or responses."""
    for record in file.records:
        body = record.mapping("response.body")
        if record.get("error") or body.get("error") or not body:
            file.leave_out(InputError(f"{record.place}: the request failed."))
            continue
        row = record._replace(fields=record.fields | {"model": body.get("model")})
        yield Logged(row, record.text("custom_id"), "", replies=replies_in(body))


_LAYOUTS: list[tuple[Sequence[str], Callable[[SampleFile], Iterator[Logged]]]] = [
    (("doc_id", "resps"), _lm_eval),
    (("doc_id", "filtered_resps"), _lm_eval),
    (("doc.query", "metric"), _lighteval),
    (("example", "metrics"), _lighteval),
    (("eval.task", "status"), _inspect),
    (("eval", "hash"), _evalplus),
    (("custom_id", "response.body"), _openai_batch),
    (("custom_id", "response", "error", "id"), _openai_batch),
]


def _sampling(options: dict[str, Any], limit: str) -> dict[str, Any]:
    return {name: options.get(name) for name in SETTINGS} | {"max_new_tokens": options.get(limit)}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in listed(value) if isinstance(item, dict)]


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else None


def _length(value: Any) -> int:
    return max(1, len(value)) if isinstance(value, list) else 1
