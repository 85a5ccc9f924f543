"""The ops among the other parts of a training run."""

import copy
import gc
import sys
from functools import partial
from itertools import product

import pytest
import torch
from torch import distributed, nn
from torch.distributed.algorithms._checkpoint import checkpoint_wrapper
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader

import fastops
from fastops import recompute, recycling
from fastops.hartley import basis

from .subjects import (
    NETWORKS,
    OPS,
    PATCHES,
    SUBJECTS,
    assert_all_close,
    assert_identical,
    build,
    loss,
    results,
)

every_subject = pytest.mark.parametrize("name", SUBJECTS)


@pytest.fixture(autouse=True)
def as_for_large_images(monkeypatch):
    monkeypatch.setattr(recompute, "SMALLEST_INPUT", 1)
    monkeypatch.setattr(recycling, "SMALLEST_BYTES", 1)


@every_subject
@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpoint(name, reentrant):
    module, x, *_ = build(name)
    run = partial(checkpoint, module, use_reentrant=reentrant)
    assert_identical(results(module, x, run), results(module, x))


@pytest.mark.parametrize("kind", checkpoint_wrapper.CheckpointImpl)
@pytest.mark.parametrize("name", ["HartleyMHA", "deep", "SiT"])
def test_checkpoint_of_each_block(name, kind):
    module, x, *_ = build(name)
    want = results(module, x)
    blocks = getattr(module, "encoder", module).blocks
    for i, block in enumerate(blocks):
        blocks[i] = checkpoint_wrapper.checkpoint_wrapper(block, kind)
    assert_all_close(results(module, x), want)


@pytest.fixture(scope="module")
def process_group(tmp_path_factory):
    store = distributed.FileStore(str(tmp_path_factory.mktemp("group") / "store"), 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
        distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    distributed.destroy_process_group()


@every_subject
def test_distributed_data_parallel(name, process_group):
    """A parameter that got no gradient would raise in the second step."""
    module, *inputs = build(name)
    parallel = nn.parallel.DistributedDataParallel(copy.deepcopy(module))
    for x in inputs:
        assert_identical(results(parallel, x), results(module, x))


@pytest.mark.parametrize("threads", [2], indirect=True)
def test_forked_workers_after_the_parent_has_used_threads(threads):
    subjects = [build(name)[:2] for name in SUBJECTS]

    def run(subject):
        with torch.no_grad():
            return subject[0](subject[1])

    want = [*map(run, subjects)]
    loader = DataLoader(
        subjects, None, collate_fn=run, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    assert_all_close(list(loader), want)


@every_subject
def test_inference_mode_then_training(name):
    module, x, *_ = build(name)
    want = results(module, x)
    basis._for_axis.cache_clear()
    basis._scaled_bases.cache_clear()
    with torch.inference_mode():
        # A live map keeps the freed ones of its size waiting, for the training step to take.
        held = recycling.new_map(x, (3, 4, 4, 5, 6), torch.float32)
        inferred = module(x)
    assert_identical(results(module, x), want)
    assert_all_close([inferred], want[:1])
    assert held.is_inference()


@pytest.mark.parametrize("name", OPS + NETWORKS)
@pytest.mark.parametrize("threads", [1, 2], indirect=True)
def test_reruns_are_bit_identical(name, threads):
    torch.use_deterministic_algorithms(False)
    module, *_, x = build(name)
    first = results(module, x)
    for _ in range(2):
        assert_identical(results(module, x), first)


def test_memory_is_steady_over_ten_thousand_calls():
    """Any tensor or table that is kept has a Python object, so counting those finds a leak."""
    block, down = fastops.HartleyBlock3d(fastops.HartleyConv3d(1, 1, 1)), fastops.Downsample3d(1, 1)
    weight = torch.ones(2, 3)

    def run(sizes):
        for depth, size in sizes:
            x = torch.ones(1, 1, depth, 2, size)
            fastops.idht3d(fastops.dht3d(x, 1), x.shape[2:])
            fastops.selu_attention(x, x, x)
            fastops.patch_embed(x.view(1, 1, -1), PATCHES, weight)
            with torch.no_grad():
                down(x)
            if size % 50 == 0:
                loss(block(x)).backward()
        gc.collect()
        return len(gc.get_objects())

    before = run(product([2], range(3, 300)))  # fills the cache of tables
    assert run(product(range(2, 7), range(300, 700))) - before < 100
