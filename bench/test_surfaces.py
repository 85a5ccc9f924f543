"""The patch embedding and SiT."""

from functools import partial

import pytest
import torch
from torch import Tensor

import fastops
from fastops import models

from . import stock_surface, work
from .harness import Case, Measure, under_bfloat16

VERTICES = 40962
EMBEDDINGS = {
    "paper": (32, 2),
    "single": (1, 2),
    "coarse": (32, 1),
    "fine": (32, 3),
    "paper-bf16": (32, 2),
}
# The paper's batches on a GPU; on a CPU, ones that take seconds.
TRANSFORMERS = {
    "paper-tiny": ("sit_tiny", {"cpu": 32, "cuda": 256}),
    "paper-small": ("sit_small", {"cpu": 4, "cuda": 128}),
    "single": ("sit_tiny", {"cpu": 1, "cuda": 1}),
    "paper-bf16": ("sit_tiny", {"cpu": 1, "cuda": 256}),
}


def in_bfloat16(case: Case) -> Case:
    case.name, case.ours, case.tolerance = f"{case.name} bf16", under_bfloat16(case.ours), 0.2
    case.stock = {name: under_bfloat16(form) for name, form in case.stock.items()}
    return case


def embedding_case(x: Tensor, backward: bool, order: int = 2) -> Case:
    batch, channels, _ = x.shape
    layer = fastops.IcoPatchEmbed(channels, 192, fastops.ico_patches(6, order), device=x.device)
    count, forms = len(layer.patches), {"gather": partial(stock_surface.embed, layer)}
    flops = work.channel_mix(batch * count, layer.weight.shape[1], layer.dim, backward)
    size = f"{batch}x{channels}, {count} patches"
    return Case("patch_embed", size, layer, forms, [x], flops, [*layer.parameters()])


def transformer_case(x: Tensor, backward: bool, name: str = "sit_tiny") -> Case:
    batch, channels, _ = x.shape
    model = getattr(models, name)(channels, 8, device=x.device)
    forms = {"torch.nn": stock_surface.Transformer(model).train(backward)}
    flops, parameters = work.transformer(model, batch, backward), [*model.parameters()]
    return Case(name, f"{batch}x{channels}", model, forms, [x], flops, parameters, True)


@pytest.mark.parametrize("variant", EMBEDDINGS)
def test_embed(measure: Measure, device: str, backward: bool, variant: str) -> None:
    batch, order = EMBEDDINGS[variant]
    if "bf16" in variant and device == "cpu":
        batch = 4  # torch's bfloat16 products crawl on processors without the instructions
    case = embedding_case(torch.randn(batch, 4, VERTICES, device=device), backward, order)
    measure(in_bfloat16(case) if "bf16" in variant else case)


@pytest.mark.parametrize("backward", [True], ids=["backward"])
@pytest.mark.parametrize("batch", [32, 1])
def test_embed_as_first_layer(measure: Measure, device: str, backward: bool, batch: int) -> None:
    """Training needs no gradient of the surface, which is where stock is slowest."""
    case = embedding_case(torch.randn(batch, 4, VERTICES, device=device), backward)
    case.name, case.whole_network = "patch_embed as first layer", True
    case.flops *= 2 / 3
    measure(case)


def test_resample_rotate_and_embed_at_paper_size(
    measure: Measure, device: str, backward: bool
) -> None:
    vertices, faces = fastops.icosphere(6)
    tables = fastops.rotation_tables(vertices, faces, vertices.roll(1, 1), 5).to(device)
    choice = torch.randint(len(tables.indices), (32,), device=device)
    layer = fastops.IcoPatchEmbed(4, 192, device=device)
    x = torch.randn(32, 4, VERTICES, device=device)
    ours = partial(layer, tables=tables, choice=choice)
    forms = {"gather": partial(stock_surface.resample_and_embed, layer, tables, choice)}
    flops, size = (
        work.channel_mix(32 * 320, layer.weight.shape[1], layer.dim, backward),
        "32x4, 320 patches",
    )
    measure(Case("resample + embed", size, ours, forms, [x], flops, [*layer.parameters()]))


@pytest.mark.parametrize("variant", TRANSFORMERS)
def test_sit(measure: Measure, device: str, backward: bool, variant: str) -> None:
    name, batches = TRANSFORMERS[variant]
    torch.manual_seed(0)
    case = transformer_case(
        torch.randn(batches[device], 4, VERTICES, device=device), backward, name
    )
    case.in_papers = variant in ("paper-tiny", "paper-small")
    measure(in_bfloat16(case) if "bf16" in variant else case)
