"""The five segmentation networks, whole, and their loss."""

from collections.abc import Sequence
from functools import partial

import pytest
import torch
from torch import Tensor

from fastops import models

from . import stock, work
from .harness import Case, Measure, label, under_bfloat16
from .runs import OWN_FLOAT32

# Stock training on more voxels than this outgrows 24 GB where freed memory is kept for reuse.
MOST_VOXELS_KEPT_WARM = 2**22
IN_PAPERS = ("paper", "scan")


def fitting_modes(shape: Sequence[int], spare: int = 0) -> list[int]:
    """The paper's modes, or the most that leave room for `spare` more."""
    modes = [min(k, (side + 1) // 4 - spare) for k, side in zip((14, 14, 10), shape, strict=True)]
    if min(modes) < 1:
        pytest.skip(f"this network needs {3 + 4 * spare} voxels along each axis")
    return modes


def network_case(
    name: str, image: Tensor, backward: bool, modes: Sequence[int] | None = None
) -> Case:
    """Without `modes`, a U-shaped network."""
    build, shape = getattr(models, name), image.shape[2:]
    model = build(image.shape[1], 4, *([modes] if modes else []), device=image.device)
    if modes:
        forms = {"matmul": partial(stock.fno if name == "FNO" else stock.network, model)}
        flops = work.network(model, shape, backward)
    else:
        forms = {"torch.nn": partial(stock.u_shaped, model)}
        flops = work.u_shaped(model, shape, backward)
    return Case(name, label(image), model, forms, [image], flops, [*model.parameters()], True, 1e-3)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["HartleyMHA", "HNOSeg"])
def test_network(
    request: pytest.FixtureRequest,
    measure: Measure,
    image: Tensor,
    image_size: str,
    backward: bool,
    name: str,
    precision: str,
) -> None:
    shape = image.shape[2:]
    case = network_case(name, image, backward, fitting_modes(shape))
    kept_warm = image.is_cpu and not request.config.getoption("--default-allocator")
    if backward and kept_warm and shape.numel() > MOST_VOXELS_KEPT_WARM:
        case.stock = {}
    case.in_papers = image_size in IN_PAPERS and precision == "float32"
    if precision == "bfloat16":
        case.name, case.stock = f"{name} bf16", {OWN_FLOAT32: case.ours}
        case.ours, case.tolerance = under_bfloat16(case.ours), 0.2
    measure(case)


@pytest.mark.parametrize("backward", [False], ids=["forward"])
@pytest.mark.parametrize("name", ["VNetDS", "UTNet", "FNO"])
def test_comparison(measure: Measure, image: Tensor, image_size: str, name: str) -> None:
    modes = fitting_modes(image.shape[2:], spare=1) if name == "FNO" else None
    case = network_case(name, image, False, modes)
    case.in_papers = image_size in IN_PAPERS
    measure(case)


def test_loss(measure: Measure, image: Tensor, backward: bool) -> None:
    """The image stands in for logits."""
    classes, shape = image.shape[1], image.shape[2:]
    labels = torch.randint(classes, (1, *shape), dtype=torch.uint8, device=image.device)
    forms = {"torch": partial(stock.pearson_loss, labels=labels)}
    ours = partial(models.pearson_loss, labels=labels)
    measure(Case("pearson_loss", label(image), ours, forms, [image], flops=0))
