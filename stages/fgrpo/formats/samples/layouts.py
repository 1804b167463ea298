"""How each evaluation tool logs its samples. A tool is one function and one entry in a table."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fgrpo.errors import InputError
from fgrpo.formats.record import Record, as_text, column_key, make_record, unpacked
from fgrpo.formats.samples.scores import Scoring
from fgrpo.formats.text import Warn

IDS = ("problem_id", "unique_id", "question_id", "task_id", "id")
ROW_NUMBERS = ("idx", "index", "doc_id")
TEXTS = ("problem", "question", "prompt", "input", "query")
RESPONSES = ("response", "responses", "generation", "output", "completion", "code")
BENCHMARKS = ("benchmark", "data_source", "dataset")
SETTINGS = ("temperature", "top_p", "top_k", "max_new_tokens", "dtype", "sampler", "grader")
# verl decodes the chat template too, less its special tokens. Llama's holds the day's date.
_CHAT = re.compile(r"(?:system\n.*?)?user\n(.*)assistant\s*(?:</?think>\s*)*", re.DOTALL)
_OLD_LM_EVAL_METRICS = ("exact_match", "acc", "acc_norm", "prompt_level_strict_acc", "pass@1")
_INSPECT_VERDICTS = {"C": 1, "P": 0.5, "I": 0, "N": 0}


class SampleFile(NamedTuple):
    """A file that is being read."""

    path: Path
    first: Record
    records: Iterator[Record]
    """All of them, `first` too."""
    scoring: Scoring
    warn: Warn


class Logged(NamedTuple):
    """One or more samples of a problem."""

    record: Record
    """For the columns that any layout may have, such as `seed`, `sample` and `model`."""
    problem_id: str
    text: str
    row_number: bool = False
    """The id tells only where the problem stood in its file."""
    benchmark: str | None = None
    responses: Any = None
    response_column: str = ""
    reasons: Any = None
    """Why the responses ended: one reason, or one for each."""
    gold: Mapping[str, Any] | None = None
    """The columns that a task reads its gold from, where they are not the record's."""
    metrics: Mapping[str, Any] | None = None
    """Scores by name, where the tool names them. Otherwise they are columns of the record."""
    size: int = 1
    """How many samples a metric that is a mean is over."""
    filter: str = ""
    """lm-eval's, which is part of a metric's name."""
    settings: Mapping[str, Any] = {}
    again: bool = False
    """Samples that were given before, now under stricter tests."""


def read_plain(file: SampleFile) -> Iterator[Logged]:
    """A row a sample, as verl, NeMo-Skills and human-eval write; or lists, as Qwen2.5-Math does."""
    first, named_id, named = file.first, file.scoring.id_column, file.scoring.response_column
    advice = "`fgrpo eval` takes its name as --id-column."
    first.require([named_id] if named_id else (*IDS, *ROW_NUMBERS, *TEXTS), advice)
    key = named_id or first.first_of((*IDS, *ROW_NUMBERS))
    response = first.require([named])[0] if named else first.first_of(RESPONSES)
    asked, benchmark = first.first_of(TEXTS), first.first_of(BENCHMARKS)
    column = column_key(response or "")
    stated = list(filter(first.has, SETTINGS))
    for record in file.records:
        if key == "problem_id" and key not in record.fields:
            record.require([key], "So the row does not say which problem it belongs to.")
        text = asked_in(record.get(asked), record.place) if asked else ""
        if asked == "input" and (chat := _CHAT.fullmatch(text)):
            text = chat[1]
        yield Logged(
            record,
            record.text(key) if key else "",
            text,
            row_number=not named_id and key not in IDS,
            benchmark=record.text(benchmark) if benchmark else None,
            responses=record.get(response) if response else None,
            response_column=column,
            reasons=record.get("finish_reason"),
            settings={name: record.get(name) for name in stated},
        )


def asked_in(value: Any, place: str) -> str:
    """The text of a problem, which may be chat messages. The system prompt is no part of it."""
    value = unpacked(value)
    if isinstance(value, list) and all(isinstance(m, dict) and "content" in m for m in value):
        return "\n".join(asked_in(m["content"], place) for m in value if m.get("role") != "system")
    if isinstance(value, list) and all(isinstance(p, dict) and "text" in p for p in value):
        return "".join(str(part["text"]) for part in value)
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    return as_text(value, f"{place}: the problem")


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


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
        doc, options = record.mapping("doc"), record.mapping("arguments.gen_args_0.arg_1")
        asked = next((doc[name] for name in TEXTS if doc.get(name)), doc or None)
        yield Logged(
            record,
            record.text("doc_id"),
            asked_in(asked, record.place) + asked_in(doc.get("choices"), record.place),
            row_number=True,
            responses=_first(record.get("resps")),
            gold=doc | {"target": record.get("target")},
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
            row_number=True,
            responses=texts,
            gold={"target": gold},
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
            choice = _first(_objects(record.get("output.choices"))) or {}
            yield Logged(
                record,
                record.text("id"),
                asked_in(record.get("input"), place) + asked_in(record.get("choices"), place),
                benchmark=log.text("eval.task").rpartition("/")[2],
                responses=_reply(choice),
                reasons=choice.get("stop_reason"),
                gold={"choices": record.get("choices"), "target": record.get("target")},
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
                        responses=record.get("solution"),
                        metrics={wanted or "passed": status == "pass"},
                        again=metric == "plus" and not wanted,
                    )


def _openai_batch(file: SampleFile) -> Iterator[Logged]:
    """The output of a batch of chat completions, completions or responses."""
    for record in file.records:
        body = record.mapping("response.body")
        if record.get("error") or body.get("error") or not body:
            raise InputError(
                f"{record.place}: the request failed. A missing sample is not a wrong one: "
                "remove the row, or send it again."
            )
        choices = _objects(body.get("choices"))
        texts, reasons = list(map(_reply, choices)), [c.get("finish_reason") for c in choices]
        if "output" in body:
            said = [item for item in _objects(body["output"]) if item.get("type") == "message"]
            texts = ["".join(_reply({"message": message}) for message in said)]
            reasons = [record.get("response.body.incomplete_details.reason")]
        fields = record.fields | {"model": body.get("model")}
        row = Logged(record._replace(fields=fields), record.text("custom_id"), "")
        yield row._replace(responses=texts, reasons=reasons or None)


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


def _reply(choice: dict[str, Any]) -> str:
    """A model that was cut off while thinking has no content. Thinking is a part with no text."""
    message = choice.get("message")
    content = message.get("content") if isinstance(message, dict) else choice.get("text")
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in _objects(content))
    return str(content or "")


def _sampling(options: dict[str, Any], limit: str) -> dict[str, Any]:
    return {name: options.get(name) for name in SETTINGS} | {"max_new_tokens": options.get(limit)}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [item for item in listed(value) if isinstance(item, dict)]


def _first(value: Any) -> Any:
    return value[0] if isinstance(value, list) and value else None


def _length(value: Any) -> int:
    return max(1, len(value)) if isinstance(value, list) else 1
