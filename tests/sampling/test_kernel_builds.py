import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = {"_add_and_norm", "_attend", "_merge", "_silu_gate", "_truncate", "_sum_blocks", "_pick"}
LEAST_SHARED_BYTES = 99 * 1024
"""What a program may use on the smallest cards since Ampere."""
TARGETS = [f"{shape} {card} bfloat16" for shape in ("1.5b", "7b") for card in (80, 90)]
TARGETS += ["maze 90 bfloat16", "maze 80 float32"]


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    cache = str(tmp_path_factory.mktemp("kernels"))
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": cache}
    command = [sys.executable, Path(__file__).with_name("build_kernels.py"), *TARGETS]
    return json.loads(subprocess.check_output(command, env=env))


@pytest.mark.full
@pytest.mark.parametrize("target", TARGETS)
def test_every_kernel_builds_for_real_cards_and_shapes(built, target):
    rows = built[target]
    assert {row["kernel"] for row in rows} == KERNELS
    assert all(row["binary"] and row["shared"] <= LEAST_SHARED_BYTES for row in rows)
    attention = [row for row in rows if row["kernel"] == "_attend"]
    assert len(attention) == 2
    assert all(row["tensor_cores"] == ("bfloat16" in target) for row in attention)
    assert all(row["wide_copies"] for row in attention)
