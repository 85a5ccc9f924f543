import csv
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file

from fastops.models import seg
from fastops.models.errors import InputError
from fastops.models.training import optimisers
from fastops.models.training.run import Run
from fastops.models.training.sampling import epoch_batches

from .scans import TINY, phantom, refusal, run, save, write_phantoms

OPTIONS = TINY | {"epochs": 3, "seed": 5}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return write_phantoms(tmp_path_factory.mktemp("phantoms"))


def assert_same_run(first, second):
    for name in ("model.safetensors", "resume.safetensors"):
        torch.testing.assert_close(
            load_file(first / name), load_file(second / name), atol=0, rtol=0
        )


def history(folder):
    rows = csv.DictReader((folder / "history.csv").read_text().splitlines())
    return [{name: float(value) for name, value in row.items()} for row in rows]


def interrupt_at(monkeypatch, epochs):
    """Stop just before the checkpoint of that many epochs would be written."""
    original = Run.save

    def save_or_stop(self, network, optimiser, rows):
        if len(rows) == epochs:
            monkeypatch.setattr(Run, "save", original)
            raise KeyboardInterrupt
        original(self, network, optimiser, rows)

    monkeypatch.setattr(Run, "save", save_or_stop)
    return pytest.raises(KeyboardInterrupt)


@pytest.mark.parametrize(
    ("optimiser", "epoch"), [("adamw", 1), ("adamw", 3), ("adamax", 2), ("sgd", 2)]
)
def test_a_resumed_run_equals_an_unbroken_one(table, tmp_path, monkeypatch, optimiser, epoch):
    seg.train(table, out=tmp_path / "whole", optimiser=optimiser, **OPTIONS)
    with interrupt_at(monkeypatch, epoch):
        seg.train(table, out=tmp_path / "broken", optimiser=optimiser, **OPTIONS)
    run("seg", "train", table, "--out", tmp_path / "broken", "--resume")
    assert_same_run(tmp_path / "whole", tmp_path / "broken")


def test_resuming_with_other_options_or_data_is_refused(tmp_path):
    table = write_phantoms(tmp_path, 3)
    seg.train(table, out=tmp_path / "run", **OPTIONS | {"epochs": 1})
    resume = "seg", "train", table, "--out", tmp_path / "run", "--resume"
    assert "began with seed 5, not 6" in refusal(*resume, "--seed", 6)
    run(*resume, "--epochs", 2)
    assert len(history(tmp_path / "run")) == 2
    save(tmp_path / "mask-0.nii.gz", phantom(9)[1])
    assert "other data" in refusal(*resume)


def test_workers_change_nothing_and_the_best_epoch_is_kept(table, tmp_path):
    state = torch.get_rng_state()
    for workers in (0, 2):
        model = seg.train(table, out=tmp_path / str(workers), workers=workers, **OPTIONS)
    assert_same_run(tmp_path / "0", tmp_path / "2")
    assert torch.equal(torch.get_rng_state(), state)
    best = max(history(model.parent), key=lambda row: row["dice_full_size"])
    assert seg.Segmenter.load(model).description.training["epoch"] == best["epoch"]


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere workers cannot be forked")
def test_a_script_with_workers_needs_no_main_guard(table, tmp_path):
    options = OPTIONS | {"out": str(tmp_path / "run"), "workers": 1, "epochs": 1}
    script = tmp_path / "script.py"
    script.write_text(f"from fastops.models import seg\nseg.train({str(table)!r}, **{options!r})")
    subprocess.run([sys.executable, script], check=True)
    assert len(history(tmp_path / "run")) == 1


def test_mixed_precision_follows_float32(table, tmp_path):
    for precision in ("float32", "bfloat16"):
        seg.train(table, out=tmp_path / precision, precision=precision, **OPTIONS | {"epochs": 1})
    full, mixed = (history(tmp_path / name)[0]["loss"] for name in ("float32", "bfloat16"))
    assert mixed != full
    assert mixed == pytest.approx(full, rel=0.02)


def test_divergence_stops_with_a_message(table, tmp_path):
    with pytest.raises(InputError, match="diverged"):
        seg.train(table, out=tmp_path, learning_rate=1e30, **OPTIONS)


@given(st.integers(1, 30), st.integers(1, 40), st.integers(1, 5), st.integers(1, 3))
def test_every_item_is_drawn_and_every_draw_has_its_own_augmentation(items, least, batch, ranks):
    shares = epoch_batches(np.random.default_rng(0), items, least, batch, ranks)
    draws = [draw for share in shares for each in share for draw in each]
    assert len({len(share) for share in shares}) == 1
    assert len(draws) == len(shares[0]) * batch * ranks >= least
    counts = np.bincount([draw.item for draw in draws], minlength=items)
    assert counts.min() >= max(1, counts.max() - 1)
    assert len({draw.seed for draw in draws}) == len(draws)


def test_the_papers_schedule_is_torchs_cosine():
    optimiser = torch.optim.SGD([torch.zeros(1)], 1e-2)
    cosine = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 10, 1e-3)
    for step in range(11):
        rate = optimisers.learning_rate({"learning_rate": 1e-2, "schedule": "cosine"}, step / 10)
        assert rate == pytest.approx(cosine.get_last_lr()[0])
        optimiser.step()
        cosine.step()


def test_two_ranks_equal_one_process_with_twice_the_batch(table, tmp_path):
    options = OPTIONS | {"epochs": 2, "validation": 0.5, "optimiser": "sgd", "learning_rate": 0.5}
    (tmp_path / "options.toml").write_text("".join(f"{k} = {v!r}\n" for k, v in options.items()))
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command += [
        "--nproc-per-node=2",
        "-m",
        "fastops",
        "seg",
        "train",
        table,
        "--out",
        tmp_path / "two",
    ]
    command += ["--config", tmp_path / "options.toml", "--device", "cpu"]
    done = subprocess.run(
        command, capture_output=True, text=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("epoch 2/2") == 1
    seg.train(table, out=tmp_path / "one", batch_size=2, **options)
    two, one = (load_file(tmp_path / name / "resume.safetensors") for name in ("two", "one"))
    torch.testing.assert_close(two, one, atol=1e-5, rtol=1e-4)
    for ours, alone in zip(history(tmp_path / "two"), history(tmp_path / "one"), strict=True):
        assert ours["validated"] == 3
        assert ours["dice_full_size"] == pytest.approx(alone["dice_full_size"], abs=2e-3)
