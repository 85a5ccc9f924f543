"""A run's folder: claiming it, and the checkpoint from which it resumes."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate import Accelerator
from torch import nn
from torch.optim import Optimizer

from .. import model_file
from ..console import do_each
from ..errors import InputError, reading
from ..options import choose_device

History = list[dict[str, float]]
_KIND = "training checkpoint"
_MACHINE_OPTIONS = ("device", "workers")  # say where a run happens, not what it computes


class Run:
    """`options` are those given, on top of those that a resumed run began with."""

    def __init__(
        self, folder: Path, given: Mapping[str, Any], resume: bool, overwrite: bool
    ) -> None:
        if resume and overwrite:
            raise InputError("--resume and --overwrite exclude each other")
        self.folder = folder
        self.model, self.checkpoint = folder / "model.safetensors", folder / "resume.safetensors"
        self.given: dict[str, Any] = json.loads(json.dumps(given, default=str))
        self.stored: dict[str, Any] = {}
        if resume and self.checkpoint.exists():
            self.stored = model_file.read_description(self.checkpoint, _KIND)
        elif not overwrite and any(path.exists() for path in self._results()):
            raise InputError(
                f"{folder} holds an earlier run, or files by a run's names; choose another --out, "
                f"or add --overwrite{' or --resume' * self.checkpoint.exists()}"
            )
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file, and --out must be a folder")
        self.options: dict[str, Any] = self.stored.get("options", {}) | self.given
        self.fingerprint = ""
        # What the task needs again when it resumes.
        self.memo: dict[str, Any] = self.stored.get("memo", {})
        device = choose_device(self.options.get("device", "auto"))
        self.processes = Accelerator(cpu=device.type == "cpu", mixed_precision="no")
        self.processes.wait_for_everyone()  # all have looked at the folder before any writes

    def _results(self) -> list[Path]:
        names = "history.csv", "curve.png", "split.csv", "validation.csv", "validation.png"
        return [self.checkpoint, self.model, *(self.folder / name for name in names)]

    def settle(self, defaults: Mapping[str, Any], data: Iterable[object]) -> None:
        """Complete the options, and refuse to resume with other ones or other `data`."""
        self.options = json.loads(json.dumps(defaults)) | self.options
        self.fingerprint = hashlib.sha256(repr(list(data)).encode()).hexdigest()
        if not self.stored:
            return
        began = self.stored["options"]
        for name, value in self.given.items():
            if name not in ("epochs", *_MACHINE_OPTIONS) and value != began.get(name):
                raise InputError(
                    f"{self.folder} began with {name} {began.get(name)}, not {value}; "
                    "leave the option out, or choose another --out"
                )
        if self.fingerprint != self.stored["data"]:
            raise InputError(f"{self.folder} began with other data, or another split of it")

    @property
    def recipe(self) -> dict[str, Any]:
        return {k: v for k, v in self.options.items() if k not in _MACHINE_OPTIONS}

    def record(self, row: Mapping[str, float]) -> dict[str, Any]:
        """What a model file says of how it was made, given its row of the history."""
        return {"options": self.recipe} | {k: v for k, v in row.items() if "seconds" not in k}

    def share(self, items: int) -> range:
        """This process's items. Each item is in exactly one share."""
        return range(self.processes.process_index, items, self.processes.num_processes)

    def prepare(self, store: Callable[[int], None], items: int, label: str) -> None:
        """Call `store` on this process's share of the items, and wait for the other processes."""
        do_each(store, self.share(items), label)
        self.processes.wait_for_everyone()

    @contextmanager
    def cache(self) -> Iterator[Path]:
        """A folder for prepared samples, which all processes share while the run lasts."""
        folder = self.folder / ".fastops-cache"
        folder.mkdir(parents=True, exist_ok=True)
        try:
            yield folder
            self.processes.wait_for_everyone()
        finally:
            if self.processes.is_main_process:
                shutil.rmtree(folder)

    def begin(self, network: nn.Module, optimiser: Optimizer) -> History:
        """Load the checkpoint, or clear the folder and write the first one."""
        if not self.stored:
            if self.processes.is_main_process:
                for path in self._results():
                    path.unlink(missing_ok=True)
                self.save(network, optimiser, [])
            return []
        weights, state = {}, optimiser.state_dict()
        for name, tensor in model_file.read_tensors(self.checkpoint).items():
            owner, _, rest = name.partition("/")
            if owner == "network":
                weights[rest] = tensor
            else:
                state["state"].setdefault(int(owner), {})[rest] = tensor
        with reading(self.checkpoint):
            network.load_state_dict(weights)
            optimiser.load_state_dict(state)
        return list(self.stored["history"])

    def save(self, network: nn.Module, optimiser: Optimizer, history: History) -> None:
        owners = {"network": network.state_dict(), **optimiser.state_dict()["state"]}
        tensors = {f"{owner}/{k}": v for owner, state in owners.items() for k, v in state.items()}
        description = {
            "options": self.recipe,
            "data": self.fingerprint,
            "history": history,
            "memo": self.memo,
        }
        model_file.write(self.checkpoint, _KIND, description, tensors)
