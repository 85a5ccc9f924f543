"""The benchmark's options, inputs and closing tables."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch
from torch import Tensor

from fastops_cli.allocator import keep_freed_memory

from . import harness, papers, report, runs

SIZES = {"small": ((32, 32, 24), (6, 6, 4)), "paper": ((120, 120, 78), (14, 14, 10))}
IMAGES = {
    "quarter": (60, 60, 39),
    "third": (80, 80, 52),
    "half": (120, 120, 78),
    "paper": (240, 240, 155),
}
LEFT_OUT = (
    r"cpu-third|cpu-(quarter|half).*bfloat16|sit\[backward-cpu-paper-bf16"
    r"|comparison.*(quarter|third|half)"
)
SCAN = pytest.StashKey[Tensor]()
results: list[runs.Result] = []


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("fastops").addoption
    add("--nifti", action="append", type=Path, help="time on this file or folder; repeatable")
    add("--device", choices=["cpu", "cuda"], help="time on this device only")
    add("--no-compile", action="store_true", help="leave torch.compile out of the stock forms")
    add("--compile-networks", action="store_true", help="compile whole stock networks too (slow)")
    add("--all-sizes", action="store_true", help="add the cases that the default run leaves out")
    add("--sweep", action="store_true", help="time unusual shapes instead of the papers'")
    add("--corners", action="store_true", help="time the shapes that combine two extremes")
    add("--results", type=Path, default=runs.FOLDER, help="the folder that keeps each run as JSON")
    add("--default-allocator", action="store_true", help="count page faults, as plain programs do")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("--device") == "cuda" and not torch.cuda.is_available():
        raise pytest.UsageError("--device cuda: torch finds no CUDA device")
    if not config.getoption("--default-allocator"):
        # Stock PyTorch allocates more, so page faults would flatter fastops.
        keep_freed_memory(any_size=True)
    torch.backends.cudnn.allow_tf32 = False
    if paths := config.getoption("--nifti"):
        from . import scans

        try:
            config.stash[SCAN] = scans.load(scans.find(paths))
        except ValueError as error:
            raise pytest.UsageError(f"--nifti: {error}") from None


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    chosen = metafunc.config.getoption("--device")
    present = ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]
    metafunc.parametrize("device", [chosen] if chosen else present)
    for name, sizes in (("size", SIZES), ("image_size", IMAGES)):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, ["scan"] if SCAN in metafunc.config.stash else [*sizes])


def _option_for(item: Any) -> str:
    if item.path.name != "test_sweep.py":
        return ""
    return "--corners" if item.callspec.params["name"] in item.module.CORNERS else "--sweep"


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    wanted = [option for option in ("--sweep", "--corners") if config.getoption(option)] or [""]
    items[:] = [item for item in items if _option_for(item) in wanted]
    if SCAN in config.stash:
        items[:] = [item for item in items if item.path.name != "test_surfaces.py"]
    if not config.getoption("--all-sizes"):
        items[:] = [item for item in items if not re.search(LEFT_OUT, item.name)]


@pytest.fixture
def image(request: pytest.FixtureRequest, image_size: str, device: str) -> Tensor:
    torch.manual_seed(0)
    if image_size == "scan":
        return request.config.stash[SCAN].to(device)
    return torch.randn(1, 4, *IMAGES[image_size], device=device)


@pytest.fixture
def volume(request: pytest.FixtureRequest, size: str, device: str) -> Tensor:
    torch.manual_seed(0)
    if size == "scan":
        return request.config.stash[SCAN].to(device)
    return torch.randn(1, 12, *SIZES[size][0], device=device)


@pytest.fixture
def modes(size: str, volume: Tensor) -> tuple[int, ...]:
    wanted = SIZES.get(size, SIZES["paper"])[1]
    return tuple(min(k, side // 2) for k, side in zip(wanted, volume.shape[2:], strict=True))


@pytest.fixture(params=[False, True], ids=["forward", "backward"])
def backward(request: pytest.FixtureRequest) -> bool:
    return bool(request.param)


@pytest.fixture
def measure(
    request: pytest.FixtureRequest, benchmark: Any, backward: bool
) -> Iterator[Callable[[harness.Case], None]]:
    option = request.config.getoption

    def run(case: harness.Case) -> None:
        compiled = (
            option("--compile-networks") if case.whole_network else not option("--no-compile")
        )
        harness.measure(benchmark, case, backward, compiled)

    yield run
    if benchmark.extra_info:
        results.append(benchmark.extra_info)


@pytest.hookimpl(trylast=True)
def pytest_terminal_summary(
    terminalreporter: pytest.TerminalReporter, config: pytest.Config
) -> None:
    machines = runs.by_machine(results)
    for name, measured in machines.items():
        terminalreporter.section("fastops beside stock PyTorch")
        terminalreporter.line(f"{name}\n\n{report.table(measured)}\n\n{report.spread(measured)}")
    if results:
        try:
            terminalreporter.line(f"\nSaved as {runs.save(results, config.getoption('--results'))}")
        except OSError as error:
            terminalreporter.line(f"\nNot saved: {error}; name another folder with --results")
    for name, measured in machines.items():
        if rows := papers.rows(measured):
            terminalreporter.section("the papers' tables")
            terminalreporter.line(f"Here: {name}\n\n{papers.tables(rows)}")
