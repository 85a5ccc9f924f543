"""Under autocast, a processor is given no product in a type that it lacks instructions for."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from fastops import models, native

from .test_sit import small, surfaces

pytestmark = pytest.mark.skipif(not native.VARIANTS, reason="needs the C++ kernels")

NETWORKS = {
    "VNetDS": lambda: models.VNetDS(2, 3, channels=4),
    "UTNet": lambda: models.UTNet(2, 3, channels=4),
    "local blocks": lambda: models.HNOSeg(2, 3, 2, blocks=1, local=1),
    "SiT": small,
    "pre-training": lambda: models.MaskedPatchPrediction(small()),
}


class ProductTypes(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = set()

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        if function.overloadpacket.__name__.rstrip("_").endswith(("mm", "convolution")):
            self.seen.add(arguments[0].dtype)
        return function(*arguments, **(options or {}))


@pytest.mark.parametrize("name", NETWORKS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("half_input", [False, True])
def test_types_of_products(name, dtype, half_input, fast_bfloat16):
    network = NETWORKS[name]()
    x = surfaces(2) if name in ("SiT", "pre-training") else torch.randn(2, 2, 8, 9, 10)
    with torch.no_grad(), torch.autocast("cpu", dtype), ProductTypes() as products:
        result = network(x.to(dtype) if half_input else x)
    assert result.dtype == torch.float32 and result.isfinite().all()
    halves = {dtype} if fast_bfloat16 and dtype == torch.bfloat16 else set()
    assert products.seen - {torch.float32} == halves
