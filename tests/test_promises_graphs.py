"""Compiled and exported graphs serve sizes that they were not traced at."""

import io
import subprocess
import sys

import pytest
import torch
from torch._dynamo import config
from torch.export import Dim

from fastops.models import HNOSeg

from .compare import assert_close
from .subjects import NETWORKS, OPS, assert_all_close, build, results


def free_sizes(x, others):
    changing = [axis for axis in range(x.ndim) if others.shape[axis] != x.shape[axis]]
    return (dict.fromkeys(changing, Dim.DYNAMIC),)


@pytest.fixture(autouse=True)
def sizes_on_both_sides_of_the_thresholds(monkeypatch):
    monkeypatch.setattr("fastops.models.surface.linear.PREFER_ONEDNN", True)


@pytest.mark.parametrize("name", ["transforms", "attention", "HNOSeg", "SiT"])
@config.patch(specialize_float=True)  # or torch traces twice, to find that eps is a constant
def test_compiles_once_for_all_sizes(name):
    torch.compiler.reset()
    module, *inputs = build(name)
    compiled = torch.compile(module, fullgraph=True, dynamic=True, backend="aot_eager")
    for number, x in enumerate(inputs):
        with torch.compiler.set_stance("fail_on_recompile" if number else "default"):
            assert_all_close(results(module, x, compiled), results(module, x))


@pytest.mark.parametrize("name", OPS + NETWORKS)
def test_export_save_and_load(name):
    module, *inputs = build(name)
    file = io.BytesIO()
    program = torch.export.export(module, (inputs[0],), dynamic_shapes=free_sizes(*inputs[:2]))
    torch.export.save(program, file)
    loaded = torch.export.load(file).module()
    for x in inputs:
        assert_all_close(results(loaded, x)[:2], results(module, x)[:2])


def test_importing_fastops_is_enough_to_load(tmp_path):
    local = HNOSeg(2, 3, 2, channels=8, blocks=1, local=1), torch.randn(1, 2, 11, 16, 15)
    for number, (module, x, *_) in enumerate([build("SiT"), local]):
        torch.export.save(torch.export.export(module, (x,)), tmp_path / f"{number}.pt2")
    load = "import fastops, sys, torch; [*map(torch.export.load, sys.argv[1:])]"
    subprocess.run([sys.executable, "-c", load, *tmp_path.iterdir()], check=True)


@pytest.mark.parametrize(("name", "free"), [("HartleyMHA", False), ("HNOSeg", True), ("SiT", True)])
def test_onnx(name, free):
    onnxruntime = pytest.importorskip("onnxruntime")
    module, *inputs = build(name)
    sizes = free_sizes(*inputs[:2]) if free else None
    program = torch.onnx.export(module.eval(), (inputs[0],), dynamic_shapes=sizes, verbose=False)
    runtime = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for x in inputs if free else [torch.randn_like(inputs[0])]:
        (got,) = runtime.run(None, {runtime.get_inputs()[0].name: x.numpy()})
        assert_close(torch.from_numpy(got), module(x))
