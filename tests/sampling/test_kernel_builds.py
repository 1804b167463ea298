"""The kernels, compiled for cards that are absent."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

KERNELS = {"_add_and_norm", "_attend", "_merge", "_silu_gate", "_truncate", "_sum_blocks", "_pick"}
SHARED_KB = {75: 64, 80: 163, 89: 99, 90: 227, 120: 99}
"""What one program may use, by compute capability."""
# A T4 computes in float32 by default, and has the least shared memory.
QUICK = ["7b 75 float32", "7b 90 bfloat16"]
MORE = [f"7b {card} bfloat16" for card in (80, 89, 120)]
MORE += ["gemma-2b 75 float32", "gemma-2b 89 float32", "gemma-2b 120 bfloat16"]
MORE += ["1.5b 80 bfloat16", "1.5b 90 bfloat16", "maze 90 bfloat16", "maze 80 float32"]


@pytest.mark.parametrize("targets", [QUICK, pytest.param(MORE, marks=pytest.mark.full)])
def test_every_kernel_builds_within_the_cards_shared_memory(targets, tmp_path):
    here = Path(__file__).parent
    env = {
        "TRITON_INTERPRET": "0",
        "TRITON_CACHE_DIR": str(tmp_path),
        "PYTHONPATH": str(here.parent),
    }
    command = [sys.executable, here / "build_kernels.py", *targets]
    built = json.loads(subprocess.check_output(command, env=os.environ | env))
    for target in targets:
        rows, (shape, card, dtype) = built[target], target.split()
        unused = {"_silu_gate", "_add_and_norm"} if shape == "gemma-2b" else set()
        assert {row["kernel"] for row in rows} == KERNELS - unused
        assert all(row["binary"] and row["shared"] <= 1024 * SHARED_KB[int(card)] for row in rows)
        attention = [row for row in rows if row["kernel"] == "_attend"]
        assert len(attention) == (4 if shape == "gemma-2b" else 2)  # with a window, and without
        assert all(row["tensor_cores"] == (dtype == "bfloat16") for row in attention)
        assert all(row["wide_copies"] == (card != "75") for row in attention)
