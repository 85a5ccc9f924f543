"""Compiles what the launchers really choose, for a card that need not be present.

    python -m tests.compile_for_cards CAPABILITY float32|float16|bfloat16|odd

Prints one JSON record a kernel. It is a program of its own because Triton cannot compile in a
process that interprets.
"""

import json
import re
import subprocess
import sys
import tempfile

import torch
import triton
from triton.backends.compiler import GPUTarget

import fastops
from fastops import backend, launch, models
from fastops.block.module import GPU_WIDTH_MODES
from fastops.checks import GPU_CHANNELS
from fastops.pearson import gpu as pearson
from fastops.pearson.op import GPU_CLASSES

from .descriptors import stray_descriptors


class AbsentCard:
    def __init__(self, capability):
        self.capability = capability

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0


def resources(compiled):
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(compiled.asm["cubin"])
        file.flush()
        command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", file.name]
        listing = ["--dump-sass"] if "wgmma" in compiled.asm["ptx"] else []
        report = subprocess.check_output(command + listing, text=True)
    usage = {name: int(value) for name, value in re.findall(r"(REG|STACK|LOCAL):(\d+)", report)}
    return {
        "kernel": compiled.name,
        "shared": compiled.metadata.shared,
        "registers": usage["REG"],
        "spilled": usage["STACK"] + usage["LOCAL"],
        "stray": stray_descriptors(report),
        "products": bool(re.search(r"tt\.dot .*xf(16|32)> \*", compiled.asm["ttir"])),
        "tensor_cores": bool(re.search(r"wgmma\.mma_async|mma\.sync", compiled.asm["ptx"])),
    }


def forward_and_backward(function, *shapes, dtype=torch.float32):
    inputs = [torch.empty(shape, dtype=dtype, requires_grad=True) for shape in shapes]
    output = function(*inputs)
    output.backward(torch.empty_like(output))


def through_loss(*shape, dtype=torch.float32):
    """Past the operator, which would read labels that no kernel has counted."""
    logits, labels = torch.empty(shape, dtype=dtype), torch.empty(shape[::2], dtype=torch.uint8)
    pearson.part_sums(logits, labels, torch.empty(1))
    pearson.gradient(logits, labels, torch.empty(1), logits)


def at_paper_size(dtype):
    volume, tokens = (1, 12, 120, 120, 78), (1, 4, 1960, 96)
    forward_and_backward(fastops.HartleyMHA3d(12, dtype=dtype), volume, dtype=dtype)
    forward_and_backward(fastops.HartleyConv3d(12, 12, (14, 14, 10)).to(dtype), volume, dtype=dtype)
    forward_and_backward(fastops.selu_attention, tokens, tokens, tokens, dtype=dtype)

    # Stem, blocks that hand on or do not, and a head with and without an earlier total.
    network = models.HNOSeg(4, 4, blocks=5, dtype=dtype)
    forward_and_backward(network, (1, 4, 240, 240, 155), dtype=dtype)
    through_loss(1, 4, 240 * 240 * 155, dtype=dtype)
    forward_and_backward(embedding(4, 192, dtype=dtype), (32, 4, 40962), dtype=dtype)
    forward_and_backward(embedding(4, 384, 13, dtype=dtype), (32, 4, 32492), dtype=dtype)


def embedding(channels, dim, tables=0, **options):
    layer = fastops.IcoPatchEmbed(channels, dim, **options)
    taps = torch.zeros(tables, layer.vertices, 3)
    stack = fastops.Barycentric(taps.int(), taps)
    return lambda x: layer(x, stack, torch.zeros(len(x), dtype=torch.long)) if tables else layer(x)


def at_odd_sizes():
    """Triton turns an argument equal to 1 into a constant, which can break a kernel's types."""
    forward_and_backward(fastops.HartleyMHA3d(1, 1, heads=1, group=1), (1, 1, 2, 2, 2))
    forward_and_backward(fastops.selu_attention, *[(1, 1, 1, 1)] * 3)
    forward_and_backward(fastops.selu_attention, (2, 3, 7, 45), (2, 3, 9, 45), (2, 3, 9, 301))
    forward_and_backward(fastops.selu_attention, *[(1, 1, 99, 192)] * 3)
    forward_and_backward(models.HNOSeg(1, 1, 1, channels=1, blocks=1), (1, 1, 3, 3, 3))
    forward_and_backward(embedding(1, 1, 1, patches=torch.zeros(1, 1).long()), (1, 1, 1))
    forward_and_backward(fastops.HartleyMHA3d(GPU_CHANNELS, 3, group=1), (1, GPU_CHANNELS, 6, 6, 6))
    widest = models.HNOSeg(1, 1, (1, 1, GPU_WIDTH_MODES), channels=GPU_CHANNELS, blocks=2)
    forward_and_backward(widest, (1, 1, 4, 4, 126))
    through_loss(1, 1, 1)
    through_loss(2, GPU_CLASSES, 5)


def main(capability, case):
    triton.runtime.driver.set_active(AbsentCard(capability))
    compiled = {}

    def compile_only(kernel, programs, team, *arguments):
        with launch.sound_assembler():
            binary = kernel.warmup(*arguments, grid=(programs,), **team.options())
        compiled[binary.hash] = binary

    launch._through_triton = compile_only
    launch._multiprocessors = lambda device: 132
    backend._obstacle = lambda *arguments: None
    with fastops.use_backend("triton"):
        at_odd_sizes() if case == "odd" else at_paper_size(getattr(torch, case))
    for binary in compiled.values():
        print(json.dumps(resources(binary)))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
