"""Epochs of steps and validation, in one process or in several under torchrun."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean

import numpy as np
import torch
from accelerate.utils import broadcast, gather_object, send_to_device
from torch import Tensor, nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader

from ..charts import draw_curve
from ..console import progress, say
from ..errors import InputError
from ..outputs import write_csv
from .optimisers import build_optimiser, learning_rate
from .run import History, Run
from .sampling import Draws, Sample, epoch_batches

Scores = Mapping[str, float]
SECONDS_BETWEEN_CURVES = 30


@dataclass
class Task:
    """What the loop needs to know of one kind of model."""

    network: nn.Module
    training_items: int
    sample: Sample  # an item's tensors, augmented
    loss: Callable[..., Tensor]  # of the network, then a batch of those tensors
    validation_items: int
    validate: Callable[[Sequence[int]], list[dict[str, float]]]  # scores for each of these items
    merit: Callable[[Scores], float]  # of the mean scores; the highest wins
    keep: Callable[[Scores], None]  # writes the model file
    split: Sequence[Mapping[str, object]]  # who is on which side, for the record
    weights: Sequence[float] | None = None  # each training item's chance of being drawn


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Leaves the caller's random numbers as they were."""
    with torch.random.fork_rng(
        [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
    ):
        torch.manual_seed(seed)
        yield


def fit(task: Task, run: Run) -> dict[str, float]:
    """Train to the last epoch, and return the best epoch's row of the history."""
    processes, epochs = run.processes, run.options["epochs"]
    network = task.network.to(processes.device)
    optimiser = build_optimiser(network, run.options)
    history: History = run.begin(network, optimiser)
    if processes.is_main_process:
        write_csv(run.folder / "split.csv", task.split)
    if history:
        say(f"Resuming after epoch {len(history)} of {epochs}.")
    parallel, drawn = processes.prepare_model(network), time.monotonic()
    for epoch in range(len(history), epochs):
        row = {"epoch": epoch + 1, **_train_epoch(task, run, parallel, optimiser, epoch)}
        row["validated"], scores = _validate(task, run)
        is_best = all(task.merit(scores) > task.merit(each) for each in history)
        history.append(row | scores)
        if processes.is_main_process:
            # The checkpoint comes last: if anything before it is cut short, the epoch is redone.
            if is_best:
                task.keep(history[-1])
            write_csv(run.folder / "history.csv", history)
            if epoch + 1 == epochs or time.monotonic() - drawn > SECONDS_BETWEEN_CURVES:
                draw_curve(run.folder / "curve.png", history, list(scores))
                drawn = time.monotonic()
            run.save(network, optimiser, history)
        figures = "  ".join(f"{k} {v:.4f}" for k, v in {"loss": row["loss"], **scores}.items())
        say(f"epoch {epoch + 1}/{epochs}  {figures}  {row['seconds']:.0f} s{'  best' * is_best}")
    processes.wait_for_everyone()
    return max(history, key=task.merit)


def _train_epoch(
    task: Task, run: Run, parallel: nn.Module, optimiser: Optimizer, epoch: int
) -> dict[str, float]:
    options, processes, device = run.options, run.processes, run.processes.device
    rank, ranks, on_gpu = processes.process_index, processes.num_processes, device.type == "cuda"
    random = np.random.default_rng([options["seed"], epoch])
    sizes = task.training_items, options["epoch_size"], options["batch_size"]
    batches = epoch_batches(random, *sizes, ranks, task.weights)[rank]
    workers = options.get("workers", 4 * on_gpu)
    loader = DataLoader(
        Draws(task.sample),
        batch_sampler=batches,  # type: ignore[arg-type]
        num_workers=workers,
        # Python's default would import torch and run the caller's script again, in every epoch.
        multiprocessing_context="fork" if workers and sys.platform == "linux" else None,
        pin_memory=on_gpu,
        generator=torch.Generator(),
    )
    mixed = options["precision"] == "bfloat16" or (
        options["precision"] == "auto" and on_gpu and torch.cuda.is_bf16_supported(False)
    )
    parallel.train()
    losses, loading = [], 0.0
    start = stepped = time.perf_counter()
    with seeded(int(random.integers(2**63, size=ranks)[rank])), torch.enable_grad():
        for step, batch in enumerate(progress(loader, f"epoch {epoch + 1}")):
            loading += time.perf_counter() - stepped
            done = (epoch + (step + 0.5) / len(batches)) / options["epochs"]
            for group in optimiser.param_groups:
                group["lr"] = learning_rate(options, done)
            with torch.autocast(device.type, torch.bfloat16, enabled=mixed):
                loss = task.loss(parallel, *send_to_device(batch, device, non_blocking=True))
            processes.backward(loss)
            # Every process has the same gradient, so all of them stop together.
            norm = processes.clip_grad_norm_(parallel.parameters(), options["clip"] or math.inf)
            if not norm.isfinite():
                raise InputError(
                    f"training diverged in epoch {epoch + 1}; start again with a --learning-rate "
                    f"below {options['learning_rate']}"
                )
            optimiser.step()
            optimiser.zero_grad()
            losses.append(loss.item())
            stepped = time.perf_counter()
    mean_loss = fmean(gather_object(losses))
    return {"loss": mean_loss, "seconds": stepped - start, "loading_seconds": loading}


def _validate(task: Task, run: Run) -> tuple[int, dict[str, float]]:
    task.network.eval()
    broadcast([each for each in task.network.buffers() if each.is_floating_point()])
    with torch.no_grad():
        rows = gather_object(task.validate(run.share(task.validation_items)))
    return len(rows), {name: fmean(row[name] for row in rows) for name in rows[0]}
