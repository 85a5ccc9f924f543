"""Times one case beside its stock forms, in turns, once their values agree."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import machine

Function = Callable[..., Tensor]

LONG_TURN = 2.0  # seconds: such a case is timed once
MOST_WARM_UPS = 5
FAR_BEHIND = 4  # times the fastest stock form's first run


@dataclass
class Case:
    name: str
    size: str
    ours: Function
    stock: Mapping[str, Function]  # the last of them is also compiled
    inputs: Sequence[Tensor]
    flops: float
    parameters: Sequence[Tensor] = ()
    whole_network: bool = False  # its input needs no gradient, and it takes minutes to compile
    tolerance: float = 1e-4
    in_papers: bool = False  # its forward pass is a row of the papers' tables
    seconds: float = 1.0  # to spend on timing it
    compile_ours: bool = False  # then stock is compiled too, whatever the options


Measure = Callable[[Case], None]


def label(x: Tensor) -> str:
    return "x".join(map(str, x.shape[1:]))


def under_bfloat16(function: Function) -> Function:
    def run(*inputs: Tensor) -> Tensor:
        with torch.autocast(inputs[0].device.type, torch.bfloat16):
            return function(*inputs)

    return run


def _step(function: Function, case: Case, gradient: Tensor | None) -> Callable[[], Tensor]:
    if gradient is None:
        return partial(torch.no_grad()(function), *case.inputs)
    inputs = [each.detach().requires_grad_(not case.whole_network) for each in case.inputs]
    leaves = [each for each in (*inputs, *case.parameters) if each.requires_grad]

    def run() -> Tensor:
        output = function(*inputs)
        torch.autograd.grad(output, leaves, gradient.to(output.dtype), allow_unused=True)
        return output.detach()

    return run


def _warm_up(runs: Sequence[Callable[[], Tensor]], device: str) -> float:
    """A turn's seconds once the heap stops growing: new pages can cost ten times a run."""
    for _ in range(MOST_WARM_UPS):
        before = machine.resident_bytes()
        turn = sum(machine.seconds(run, device) for run in runs)
        if machine.resident_bytes() - before < 2**20 or turn > LONG_TURN / 4:
            break
    return turn


def measure(benchmark: Any, case: Case, backward: bool, compiled: bool) -> None:
    """Run `benchmark` on fastops, and keep the comparison in its `extra_info`."""
    device = case.inputs[0].device.type
    output = _step(case.ours, case, None)()
    gradient = torch.randn_like(output) if backward else None
    ours = _step(case.ours, case, gradient)
    peers = {name: _step(function, case, gradient) for name, function in case.stock.items()}
    if (compiled or case.compile_ours) and peers:
        torch.compiler.reset()
        last = torch.compile([*case.stock.values()][-1], dynamic=False)
        peers["compiled"] = _step(last, case, gradient)
        peers["compiled"]()
    if case.compile_ours:
        ours = _step(torch.compile(case.ours, dynamic=False), case, gradient)
        ours()

    # One run of each checks its values and reads its memory.
    peaks, first = {}, {}
    for name, run in {"fastops": ours, **peers}.items():
        start = time.perf_counter()
        result, peaks[name] = machine.with_peak_bytes(run, device)
        error = (result.float() - output.float()).norm() / output.float().norm()
        assert error < case.tolerance, f"fastops and the {name} form differ by {error:.0e}"
        first[name] = time.perf_counter() - start
    del result
    # A form that is far behind is not timed again, or it would leave the others a single turn.
    limit = max(LONG_TURN / 2, FAR_BEHIND * min([first[name] for name in peers], default=0))
    behind = {name: first[name] for name in peers if first[name] > limit}
    peers = {name: run for name, run in peers.items() if name not in behind}
    turn = sum(first[name] for name in ("fastops", *peers))
    if turn < LONG_TURN:
        turn = _warm_up([ours, *peers.values()], device)

    times: dict[str, list[float]] = {name: [] for name in peers}

    def time_peers() -> None:
        for name, run in peers.items():
            times[name].append(machine.seconds(run, device))

    least = 1 if turn >= LONG_TURN else 3 if turn > LONG_TURN / 10 else 5
    rounds = min(200, max(least, int(case.seconds / turn)))
    benchmark.group = device
    benchmark.pedantic(machine.seconds, (ours, device), setup=time_peers, rounds=rounds)

    medians = {name: statistics.median(kept) for name, kept in times.items()}
    best = min(medians, key=medians.__getitem__, default=None)
    traffic = (2 if backward else 1) * sum(each.nbytes for each in (*case.inputs, output))
    benchmark.extra_info.update(
        case=case.name + (" + backward" if backward else ""),
        size=case.size,
        in_papers=case.in_papers and not backward,
        parameters=sum(each.numel() for each in case.parameters),
        machine=machine.describe(device),
        seconds=benchmark.stats["median"] if benchmark.stats else turn,
        stock_seconds=medians | behind,
        best_stock=best,
        floor_seconds=machine.limits(device).floor(case.flops, traffic),
        peak_bytes=peaks["fastops"],
        stock_peak_bytes=peaks[best] if best else None,
    )
