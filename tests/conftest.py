import os
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, settings

import fastops
from fastops import native, precision

GPU = torch.cuda.is_available()
if not GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is first imported

vars(torch.jit).setdefault("interface", lambda decorated: decorated)  # see examples/drop_in.py

if "PYTEST_XDIST_WORKER" in os.environ:  # spinning threads would starve the other workers
    torch.set_num_threads(1)
    os.environ["OMP_NUM_THREADS"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=12,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@dataclass
class Backend:
    name: str
    device: str

    def randn(self, *shape, dtype=torch.float32):
        return torch.randn(shape).to(self.device, dtype)


@pytest.fixture(autouse=True)
def seeded_and_poisoned():
    """In deterministic mode torch.empty fills with NaN, so an unwritten output shows."""
    torch.manual_seed(0)
    torch.use_deterministic_algorithms(True, warn_only=True)
    yield
    torch.use_deterministic_algorithms(False)


def _quicken(interpreter, monkeypatch):
    """It patches the language anew for each call within a kernel, which takes most of its time."""
    whole_call, seen = interpreter.InterpretedFunction.__call__, set()

    def call(function, *arguments, **options):
        if function.fn.__module__ in seen:
            return function.rewrite()(*arguments, **options)
        seen.add(function.fn.__module__)
        return whole_call(function, *arguments, **options)

    monkeypatch.setattr(interpreter.InterpretedFunction, "__call__", call)
    # Triton works out each integer operation's overflow, and then looks at it only when debugging.
    options = interpreter.InterpreterOptions(sanitize_overflow=False)
    monkeypatch.setattr(interpreter.interpreter_builder, "options", options)


def _enter(request, monkeypatch):
    name, _, variant = request.param.partition("-")
    if variant:
        monkeypatch.setattr(native, "_CHOSEN", variant)
    if name == "triton":
        _quicken(pytest.importorskip("triton.runtime.interpreter"), monkeypatch)
    with fastops.use_backend(name):
        yield Backend(name, "cuda" if GPU and name == "triton" else "cpu")


@pytest.fixture(params=["reference", *(f"cpu-{name}" for name in native.VARIANTS), "triton"])
def backend(request, monkeypatch):
    """Every backend, with each instruction set that this processor has."""
    yield from _enter(request, monkeypatch)


@pytest.fixture(params=["cpu", "triton"])
def kernels(request, monkeypatch):
    """The two backends that go through the registered operators."""
    yield from _enter(request, monkeypatch)


@pytest.fixture(params=[1, 2, 3])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.fixture(params=[False, True], ids=["slow bfloat16", "fast bfloat16"])
def fast_bfloat16(request, monkeypatch):
    """As on a processor with instructions for it, and on one without."""
    monkeypatch.setattr(precision, "CPU_MULTIPLIES_BFLOAT16", request.param)
    return request.param


@pytest.fixture
def real_data():
    folder = Path(os.environ.get("FASTOPS_TEST_DATA", ""))
    if not (folder / "brats").is_dir():
        pytest.skip("FASTOPS_TEST_DATA does not name a folder of real scans")
    return folder
