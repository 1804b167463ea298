import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = {"_add_and_norm", "_attend", "_merge", "_silu_gate", "_truncate", "_sum_blocks", "_pick"}
LEAST_SHARED_BYTES = 99 * 1024
"""What a program may use on the smallest cards since Ampere."""


@pytest.mark.full
@pytest.mark.parametrize(
    "target",
    [f"{shape} {card} bfloat16" for shape in ("1.5b", "7b") for card in (80, 90)]
    + ["maze 90 bfloat16", "maze 80 float32"],
)
def test_every_kernel_builds_for_real_cards_and_shapes(target, tmp_path):
    env = os.environ | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, Path(__file__).with_name("build_kernels.py"), *target.split()]
    rows = json.loads(subprocess.check_output(command, env=env))
    assert {row["kernel"] for row in rows} == KERNELS
    assert all(row["binary"] and row["shared"] <= LEAST_SHARED_BYTES for row in rows)
    attention = [row for row in rows if row["kernel"] == "_attend"]
    assert len(attention) == 2
    assert all(row["tensor_cores"] == ("bfloat16" in target) for row in attention)
    assert all(row["wide_copies"] for row in attention)
