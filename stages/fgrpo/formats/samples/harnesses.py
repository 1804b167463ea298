"""How each evaluation tool logs its samples. A tool is one function and one entry in a table."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from fgrpo.errors import InputError
from fgrpo.formats.record import make_record, unpacked
from fgrpo.formats.samples.rows import (
    SETTINGS,
    TEXTS,
    Logged,
    SampleFile,
    asked_in,
    listed,
    read_plain,
)

_OLD_LM_EVAL_METRICS = ("exact_match", "acc", "acc_norm", "prompt_level_strict_acc", "pass@1")
_INSPECT_VERDICTS = {"C": 1, "P": 0.5, "I": 0, "N": 0}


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
