"""The rows of a data set, from a file, a data set folder or the Hugging Face hub."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fgrpo.config.catalogue import CATALOGUE
from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError, suggest
from fgrpo.formats.record import Record, make_record
from fgrpo.formats.records import read_records
from fgrpo.tasks.registry import KNOWN_COLUMNS


def read_rows(origin: ProblemSettings, root: Path) -> Iterator[Record]:
    path = root / Path(origin.file).expanduser() if origin.file else None
    if path and not path.is_dir():
        named = filter(None, (origin.problem_column, origin.answer_column))
        rows = read_records(path, [*KNOWN_COLUMNS, *named])
    else:
        name = str(path or origin.source)
        table = _choose_split(_load(origin, path), origin.split, name)
        rows = (make_record(f"{name}, row {i}", row.items()) for i, row in enumerate(table, 1))
    return islice(islice(rows, origin.skip, None), origin.limit)


def _load(origin: ProblemSettings, folder: Path | None) -> Any:
    import datasets

    datasets.disable_progress_bars()
    try:
        if folder is None:
            return _load_split(str(origin.source), origin, revision=origin.revision)
        if (folder / "state.json").exists() or (folder / "dataset_dict.json").exists():
            return datasets.load_from_disk(str(folder))
        return _load_split(str(folder.resolve()), origin)
    except Exception as error:  # from datasets, the hub client, its HTTP library and pyarrow
        raise InputError(f"{_advice(origin, folder, error)}\n{error}") from None


def _load_split(name: str, origin: ProblemSettings, **options: Any) -> Any:
    import datasets

    return datasets.load_dataset(name, origin.subset, split=origin.split, **options)


def _advice(origin: ProblemSettings, folder: Path | None, error: Exception) -> str:
    local = "Or download it elsewhere and give its path as `file`."
    if folder or isinstance(error, ValueError):
        return f"Cannot load {folder or origin.source}. Check `subset` and `split`."
    if "gated" in str(error).lower():
        return (
            f"{origin.source} is gated. Accept its terms at "
            f"https://huggingface.co/datasets/{origin.source} and run `hf auth login`. {local}"
        )
    near = "" if "/" in str(origin.source) else f" {suggest(str(origin.source), CATALOGUE)}"
    return (
        f"Cannot fetch {origin.source} from the Hugging Face hub. Check the name and the network; "
        f"a gated or private set also needs access and `hf auth login`. {local}{near}"
    )


def _choose_split(loaded: Any, split: str | None, name: str) -> Any:
    if not isinstance(loaded, dict):
        return loaded
    if split is None and len(loaded) == 1:
        return next(iter(loaded.values()))
    if split not in loaded:
        raise InputError(f"{name} has the splits {', '.join(loaded)}. Choose one with `split`.")
    return loaded[split]
