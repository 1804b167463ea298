"""Imported by vLLM in its own processes, which would otherwise outlive a job that is killed."""

import os

import psutil

from fgrpo.processes import end_with
from fgrpo.sampling.vllm_options import OWNER_VARIABLE


class Extension:
    """vLLM asks for a class. The import is what matters."""


end_with([psutil.Process(int(os.environ[OWNER_VARIABLE]))])
