"""HartleyMHA and HNOSeg, whole."""

from functools import partial

import pytest
from torch import Tensor

from fastops import models

from . import stock, work
from .harness import Case, Function, Measure, label, under_bfloat16

# Stock training on more voxels than this outgrows 24 GB where freed memory is kept for reuse.
MOST_VOXELS_KEPT_WARM = 2**22


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["HartleyMHA", "HNOSeg"])
def test_network(
    request: pytest.FixtureRequest,
    measure: Measure,
    image: Tensor,
    backward: bool,
    name: str,
    precision: str,
) -> None:
    shape = image.shape[2:]
    modes = [min(k, (side + 1) // 4) for k, side in zip((14, 14, 10), shape, strict=True)]
    if 0 in modes:
        pytest.skip("the networks need three voxels along each axis")
    model = getattr(models, name)(image.shape[1], 4, modes, device=image.device)
    forms: dict[str, Function] = {"matmul": partial(stock.network, model)}
    kept_warm = image.is_cpu and not request.config.getoption("--default-allocator")
    if backward and kept_warm and shape.numel() > MOST_VOXELS_KEPT_WARM:
        forms = {}
    flops, parameters = work.network(model, shape, backward), [*model.parameters()]
    case = Case(name, label(image), model, forms, [image], flops, parameters, True, 1e-3)
    if precision == "bfloat16":
        case.name, case.ours, case.tolerance = f"{name} bf16", under_bfloat16(model), 0.2
        case.stock = {"own float32": model}
    measure(case)
