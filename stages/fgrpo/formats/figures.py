"""The look of every figure, and saving one so that the same data give the same bytes."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cycler import cycler
from matplotlib import style
from matplotlib.figure import Figure

from fgrpo.files import atomic

# Okabe and Ito's colours, which colour-blind readers can tell apart, with wine for their yellow.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#882255")
GREY = "#666666"
_STYLE = {
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 9,
    "figure.constrained_layout.use": True,
    "font.size": 8,
    "grid.color": "#e6e6e6",
    "grid.linewidth": 0.6,
    "legend.frameon": False,
    "lines.linewidth": 1.4,
    "lines.markersize": 3,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
    "savefig.dpi": 200,
}


@contextmanager
def paper_style() -> Iterator[None]:
    """Build a `Figure` inside this. It also shuts out the user's matplotlibrc."""
    with style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def plain(text: str) -> str:
    """A user's text, which matplotlib must not read as a formula."""
    return "".join(c if c.isprintable() else " " for c in text).replace("$", r"\$")


def save(figure: Figure, stem: Path) -> None:
    """Writes `stem`.png and `stem`.pdf, with no date or version in them."""
    blank = {"png": ["Software"], "pdf": ["Creator", "Producer", "CreationDate"]}
    with paper_style():
        for kind, keys in blank.items():
            with atomic(stem.with_name(f"{stem.name}.{kind}")) as partial:
                figure.savefig(partial, format=kind, metadata=dict.fromkeys(keys))
            figure.set_layout_engine("none")  # laid out once, which halves the second's time
