"""The README's commands run from end to end. Nothing here depends on how fast they are."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[1]


def python(*arguments):
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    command = [sys.executable, *arguments]
    return subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)


def save_scan(path, shape):
    nibabel = pytest.importorskip("nibabel")
    voxels = np.random.default_rng(0).integers(0, 3, shape).astype(np.int16)
    path.parent.mkdir(exist_ok=True)
    nibabel.save(nibabel.Nifti1Image(voxels, np.eye(4)), path)


def test_benchmark_on_a_folder_of_scans(tmp_path):
    save_scan(tmp_path / "a.nii.gz", (9, 8, 7, 2))
    save_scan(tmp_path / "b.nii", (9, 8, 7))
    save_scan(tmp_path / "c.nii", (4, 4, 4))
    options = ["--no-compile", "--nifti", tmp_path, "-k", "forward and cpu and MHA3d"]
    done = python("-m", "pytest", "bench/", "--benchmark-only", *options)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "| HartleyMHA3d | 3x9x8x7 |" in done.stdout


def test_unusable_scans_are_named(tmp_path):
    pytest.importorskip("nibabel")
    from bench import scans

    save_scan(tmp_path / "flat.nii", (9, 8))
    save_scan(tmp_path / "cut.nii", (9, 8, 7))
    (tmp_path / "cut.nii").write_bytes((tmp_path / "cut.nii").read_bytes()[:500])
    (tmp_path / "empty").mkdir()
    for name in ("flat.nii", "cut.nii", "absent.nii", "empty"):
        with pytest.raises(ValueError, match=name):
            scans.load(scans.find([tmp_path / name]))


def test_drop_in_example_learns():
    pytest.importorskip("monai")
    done = python("examples/drop_in.py", "--steps", "20")
    assert "the loss fell" in done.stdout, done.stderr
