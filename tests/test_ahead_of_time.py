"""The Triton kernels compile for real cards, fit them, and use their tensor cores."""

import json
import os
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
import torch

from .descriptors import stray_descriptors

pytest.importorskip("triton")

# sm_80 has the instructions of sm_86, so it is held to that card's smaller memory.
SHARED_BYTES = {80: 101_376, 86: 101_376, 90: 232_448}
TYPES = "float32", "float16", "bfloat16"
# Each takes a minute or more. These cover every card and type, and float32 on both generations.
USUAL = ("odd", 80), ("float32", 86), ("float32", 90), ("float16", 86), ("bfloat16", 90)
CASES = [("odd", 80), *product(TYPES, SHARED_BYTES)] if os.getenv("FASTOPS_ALL_CARDS") else USUAL
KERNELS = {
    *("transform_lines", "analyse_depth", "synthesise_depth", "split_rows", "weighted_sum"),
    *("step_rows", "step_rows_backward", "moments_of_sums", "sum_of_parts"),
    *("sum_waves", "fold", "fold_backward"),
    *("merge_weights", "merge_weights_backward", "across_heads"),
    *("upsample_tiles", "downsample_tiles", "weight_gradient_tiles"),
    *("pearson_parts", "pearson_gradient"),
    *("pack_surface", "embed_patches", "embed_weight_gradient", "embed_surface_gradient"),
}


@pytest.mark.parametrize(("case", "card"), CASES)
def test_card(case, card):
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.compile_for_cards", str(card), case],
        cwd=Path(__file__).parents[1],
        env=os.environ | {"TRITON_INTERPRET": "0", "TRITON_DISABLE_LINE_INFO": "1"},
    )
    records = [json.loads(line) for line in output.splitlines()]
    assert {record["kernel"] for record in records} == KERNELS
    for record in records:
        assert record["shared"] <= SHARED_BYTES[card], record
        assert record["tensor_cores"] or not record["products"], record
        assert not record["stray"], record
        assert case == "odd" or not record["spilled"], record


@pytest.mark.parametrize(
    ("source", "is_stray"), [("MOV R4, 0x40", False), ("LDG.E.128 R4, desc[UR8][R2.64]", True)]
)
def test_a_descriptor_made_of_data_is_found(source, is_stray):
    product = "HGMMA.64x32x16.F32 R8, R40, gdesc[UR0], R8"
    code = [source, "IADD3 R4, P0, R4, 0x2, RZ", "R2UR UR2, R4", "UMOV UR3, 0x0", product]
    listing = "\n".join(f"/*0000*/ {line} ;" for line in code)
    assert bool(stray_descriptors(listing)) == is_stray


def test_tf32_only_where_torch_allows_it():
    from fastops.launch import is_exact

    assert is_exact()
    torch.set_float32_matmul_precision("high")
    try:
        assert not is_exact()
    finally:
        torch.set_float32_matmul_precision("highest")
