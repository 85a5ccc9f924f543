"""The Triton kernels compile for real cards, fit them, and use their tensor cores."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytest.importorskip("triton")

SHARED_BYTES = {80: 166_912, 86: 101_376, 90: 232_448}
KERNELS = {
    *("transform_planes", "analyse_depth", "synthesise_depth", "weighted_sum"),
    *("step_rows", "step_rows_backward"),
    *("upsample_tiles", "downsample_tiles", "weight_gradient_tiles"),
    *("embed_patches", "embed_weight_gradient", "embed_surface_gradient"),
}


@pytest.mark.parametrize("card", SHARED_BYTES)
def test_card(card):
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.compile_for_cards", str(card)],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"TRITON_INTERPRET": "0"},
    )
    records = [json.loads(line) for line in output.splitlines()]
    assert {record["kernel"] for record in records} == KERNELS
    for record in records:
        assert record["shared"] <= SHARED_BYTES[card], record
        assert record["tensor_cores"] == record["products"], record
        assert not (record["paper"] and record["spilled"]), record


def test_tf32_only_where_torch_allows_it():
    from fastops.tiles import dot_precision

    assert dot_precision() == "tf32x3"
    torch.set_float32_matmul_precision("high")
    try:
        assert dot_precision() == "tf32"
    finally:
        torch.set_float32_matmul_precision("highest")
