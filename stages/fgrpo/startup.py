"""What a process of fgrpo's own sets before it loads torch."""

import gc
import os

# OpenMP's idle threads otherwise spin for milliseconds, on cores that their fellows need.
# Two jobs on the same cores then took up to eight times as long as one.
OPENMP_ENV = {"GOMP_SPINCOUNT": "3000"}


def tune_process() -> None:
    # Importing torch and transformers makes a million lasting objects, and searching them for
    # cycles, then and again at exit, takes a quarter of a short job's time.
    gc.set_threshold(200_000)
    for name, value in OPENMP_ENV.items():
        os.environ.setdefault(name, value)
