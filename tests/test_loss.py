import numpy as np
import pytest
import scipy.stats
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fastops.models import pearson_loss

from .compare import assert_matches, with_gaps


def definition(logits, labels):
    scores = logits.softmax(1).flatten(2)
    truth = F.one_hot(labels.long().flatten(1), logits.shape[1]).mT.double()
    scores, truth = scores - scores.mean(2, True), truth - truth.mean(2, True)
    r = (scores * truth).sum(2) / (scores.square().sum(2) * truth.square().sum(2) + 1e-7).sqrt()
    return ((1 - r) / 2).mean()


def check(logits, labels):
    assert_matches(lambda x: pearson_loss(x, labels), lambda x: definition(x, labels), [logits])


@given(st.integers(1, 3), st.integers(2, 6), st.lists(st.integers(4, 9), min_size=2, max_size=3))
def test_values_and_gradients(batch, classes, shape):
    check(with_gaps(torch.randn(batch, classes, *shape)), torch.randint(classes, (batch, *shape)))


@pytest.mark.parametrize("spread", [3.0, 0.05])
def test_many_chunks_of_unlike_means_and_an_absent_class(spread):
    logits = spread * (torch.randn(1, 4, 60, 80, 70) + torch.randn(1, 4, 60, 1, 1))
    check(logits, logits[:, :3].argmax(1).to(torch.uint8))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_other_types(dtype):
    check(torch.randn(2, 3, 9, 9).to(dtype), torch.randint(3, (2, 1, 9, 9)))


def test_equals_scipy():
    logits, labels = torch.randn(1, 3, 500), torch.randint(3, (1, 500))
    scores = logits.softmax(1)[0].double().numpy()
    r = [scipy.stats.pearsonr(scores[c], (labels[0] == c).double()).statistic for c in range(3)]
    assert pearson_loss(logits, labels).item() == pytest.approx((1 - np.mean(r)) / 2, rel=1e-6)


def test_one_class_everywhere_gives_a_half_and_no_gradient():
    logits = torch.randn(1, 2, 50, 50, requires_grad=True)
    loss = pearson_loss(logits, torch.zeros(1, 50, 50, dtype=torch.bool))
    loss.backward()
    assert loss.item() == 0.5
    assert (logits.grad == 0).all()


@pytest.mark.parametrize(
    ("labels", "advice"),
    [
        (torch.tensor([[0, 1, 2, 4]]), r"0\.\.3 for 4 classes, but they run from 0 to 4"),
        (torch.tensor([[0, -1, 2, 3]]), "from -1 to 3"),
        (torch.zeros(1, 4), r"\.long\(\)"),
        (torch.zeros(1, 5, dtype=torch.long), "expected logits"),
    ],
)
def test_bad_labels(labels, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        pearson_loss(torch.zeros(1, 4, 4), labels)
