"""Times one case beside its stock forms, in turns, once their values agree."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import machine

Function = Callable[..., Tensor]
SECONDS_PER_CASE = 1.5


@dataclass
class Case:
    name: str
    size: str
    ours: Function
    stock: Mapping[str, Function]  # the last of them is also compiled
    inputs: Sequence[Tensor]
    flops: float
    parameters: Sequence[Tensor] = ()


def _step(function: Function, case: Case, gradient: Tensor | None) -> Callable[[], object]:
    if gradient is None:
        return partial(torch.no_grad()(function), *case.inputs)
    inputs = [each.detach().requires_grad_() for each in case.inputs]
    return lambda: torch.autograd.grad(function(*inputs), [*inputs, *case.parameters], gradient)


def measure(benchmark: Any, case: Case, backward: bool, compiled: bool) -> None:
    """Run `benchmark` on fastops, and keep the comparison in its `extra_info`."""
    device = case.inputs[0].device.type
    with torch.no_grad():
        output = case.ours(*case.inputs)
        for name, function in case.stock.items():
            error = (function(*case.inputs) - output).norm() / output.norm()
            assert error < 1e-4, f"fastops and the {name} form differ by {error:.0e}"
    gradient = torch.randn_like(output) if backward else None
    ours = _step(case.ours, case, gradient)
    peers = {name: _step(function, case, gradient) for name, function in case.stock.items()}
    if compiled:
        torch.compiler.reset()
        last = torch.compile([*case.stock.values()][-1], dynamic=False)
        peers["compiled"] = _step(last, case, gradient)

    for run in (ours, *peers.values()):
        run()
    turn = sum(machine.seconds(run, device) for run in (ours, *peers.values()))
    times: dict[str, list[float]] = {name: [] for name in peers}

    def time_peers() -> None:
        for name, run in peers.items():
            times[name].append(machine.seconds(run, device))

    rounds = min(200, max(3, int(SECONDS_PER_CASE / turn)))
    benchmark.group = device
    benchmark.pedantic(machine.seconds, (ours, device), setup=time_peers, rounds=rounds)

    medians = {name: statistics.median(kept) for name, kept in times.items()}
    best = min(medians, key=medians.__getitem__)
    traffic = (2 if backward else 1) * sum(each.nbytes for each in (*case.inputs, output))
    benchmark.extra_info.update(
        case=case.name + (" + backward" if backward else ""),
        size=case.size,
        machine=machine.describe(device),
        seconds=benchmark.stats["median"] if benchmark.stats else turn,
        stock_seconds=medians,
        best_stock=best,
        floor_seconds=machine.limits(device).floor(case.flops, traffic),
        peak_bytes=machine.peak_bytes(ours, device),
        stock_peak_bytes=machine.peak_bytes(peers[best], device),
    )
