"""The rows of a data set, from a file, a data set folder or the Hugging Face hub."""

from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from fgrpo.config.catalogue import CATALOGUE
from fgrpo.config.data import ProblemSettings
from fgrpo.errors import InputError, suggest
from fgrpo.files import user_path
from fgrpo.formats.record import Record, make_record
from fgrpo.formats.tables.read import read_records
from fgrpo.formats.text import Warn
from fgrpo.tasks.columns import MESSAGES, template_columns
from fgrpo.tasks.generated import generated_rows, seed_rows
from fgrpo.tasks.registry import KNOWN_COLUMNS

_SAVED_TO_DISK = ("state.json", "dataset_dict.json")


def read_rows(settings: ProblemSettings, root: Path, warn: Warn | None = None) -> Iterator[Record]:
    path = root / user_path(settings.file) if settings.file else None
    if settings.count:
        of_seeds = settings.environment and settings.task in (None, "custom")
        rows = seed_rows(settings) if of_seeds else generated_rows(settings)
    elif path and not path.is_dir():
        named = filter(None, (settings.problem_column, settings.answer_column))
        known = [*KNOWN_COLUMNS, MESSAGES, *named, *template_columns(settings)]
        rows = read_records(path, known, settings.encoding, warn, settings.subset)
    else:
        name = str(path or settings.source)
        table = _choose_split(_load(settings, path), settings.split, name)
        rows = (make_record(f"{name}, row {i}", row.items()) for i, row in enumerate(table, 1))
    return islice(islice(rows, settings.skip, None), settings.limit)


def _load(settings: ProblemSettings, folder: Path | None) -> Any:
    import datasets

    datasets.disable_progress_bars()
    try:
        if folder and any((folder / name).exists() for name in _SAVED_TO_DISK):
            return datasets.load_from_disk(str(folder))
        name = str(folder.resolve() if folder else settings.source)
        revision = None if folder else settings.revision
        builder = datasets.load_dataset_builder(name, settings.subset, revision=revision)
        if revision and type(builder).__name__ == "Cache":
            _require_revision(name, revision, builder.hash)
        builder.download_and_prepare()
        return builder.as_dataset(settings.split)
    except Exception as error:  # from datasets, the hub client, its HTTP library and pyarrow
        raise InputError(f"{_advice(settings, folder, error)}\n{error}") from None


def _require_revision(name: str, revision: str, commit: str) -> None:
    """Without the hub, `datasets` takes its latest copy, whatever the revision."""
    from huggingface_hub import try_to_load_from_cache

    card = try_to_load_from_cache(name, "README.md", revision=revision, repo_type="dataset")
    if not commit.startswith(Path(card).parent.name if isinstance(card, str) else revision):
        raise ConnectionError(f"The latest copy here is of commit {commit}, and not of {revision}.")


def _advice(settings: ProblemSettings, folder: Path | None, error: Exception) -> str:
    from huggingface_hub.errors import GatedRepoError

    local = "Or download it elsewhere and give its path as `file`."
    if folder or isinstance(error, ValueError):
        return f"Cannot load {folder or settings.source}. Check `subset` and `split`."
    if isinstance(error.__cause__, GatedRepoError):
        return (
            f"{settings.source} is gated. Accept its terms at "
            f"https://huggingface.co/datasets/{settings.source} and run `hf auth login`. {local}"
        )
    near = "" if "/" in str(settings.source) else f" {suggest(str(settings.source), CATALOGUE)}"
    return (
        f"Cannot fetch {settings.source} from the Hugging Face hub. Check the name and the "
        f"network; a gated or private set also needs access and `hf auth login`. {local}{near}"
    )


def _choose_split(loaded: Any, split: str | None, name: str) -> Any:
    if not isinstance(loaded, dict):
        return loaded
    if split is None and len(loaded) == 1:
        return next(iter(loaded.values()))
    if split not in loaded:
        raise InputError(f"{name} has the splits {', '.join(loaded)}. Choose one with `split`.")
    return loaded[split]
