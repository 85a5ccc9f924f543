"""The one-command check on a GPU: values, then timings, then compute-sanitizer.

    python -m bench.gpu [--out FOLDER]

Writes a log of each step and the timings as JSON, named after the card.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import torch

from . import runs

ROOT = Path(__file__).parents[1]
PYTEST = [sys.executable, "-m", "pytest", "-q"]
# The other tests need nibabel and MONAI even to be collected, and CUDA images lack those.
KERNEL_TESTS = [
    str(path.relative_to(ROOT))
    for path in sorted(ROOT.glob("tests/test_*.py"))
    if re.search(r"def test_\w+\([^)]*\b(backend|kernels)\b", path.read_text())
]


def steps(timings: Path) -> dict[str, list[str]]:
    benchmark = ["bench", "--benchmark-only", "--device=cuda", f"--benchmark-json={timings}"]
    commands = {
        "values": [*PYTEST, *KERNEL_TESTS, "-k", "triton", "-n", "auto", "--maxprocesses=8"],
        "timings": [*PYTEST, *benchmark, "-k", "paper"],
    }
    if sanitizer := shutil.which("compute-sanitizer"):
        small = [*PYTEST, *KERNEL_TESTS, "-k", "triton and prime"]
        for tool in ("memcheck", "racecheck"):
            commands[tool] = [sanitizer, "--tool", tool, "--error-exitcode", "1", *small]
    else:
        print("compute-sanitizer is not on PATH: memcheck and racecheck will not run")
    return commands


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=runs.FOLDER)
    folder = parser.parse_args().out.resolve()
    if not torch.cuda.is_available():
        parser.exit(2, "torch finds no CUDA device\n")
    card = re.sub(r"\W+", "-", torch.cuda.get_device_name())
    folder.mkdir(parents=True, exist_ok=True)
    failed = []
    for name, command in steps(folder / f"{card}.json").items():
        environment = os.environ | {"TRITON_INTERPRET": "0"}
        if name.endswith("check"):  # or an overrun lands unseen in the allocator's cache
            environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
        log = folder / f"{card}-{name}.log"
        with log.open("w") as file:
            done = subprocess.run(command, cwd=ROOT, env=environment, stdout=file, stderr=file)
        print(f"== {name} on {card}", *log.read_text().splitlines()[-30:], sep="\n", flush=True)
        if done.returncode:
            failed.append(name)
    print(f"failed: {', '.join(failed)}" if failed else "all steps passed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
