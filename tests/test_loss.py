import numpy as np
import pytest
import scipy.stats
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from fastops.models import pearson_loss

from .compare import assert_close, assert_matches, reversed_axes, with_gaps


def definition(logits, labels):
    scores = logits.softmax(1).flatten(2)
    truth = F.one_hot(labels.long().flatten(1), logits.shape[1]).mT.double()
    scores, truth = scores - scores.mean(2, True), truth - truth.mean(2, True)
    r = (scores * truth).sum(2) / (scores.square().sum(2) * truth.square().sum(2) + 1e-7).sqrt()
    return ((1 - r) / 2).mean()


def check(backend, logits, labels):
    assert_matches(
        lambda x: pearson_loss(x, labels.to(x.device)),
        lambda x: definition(x, labels.to(x.device)),
        [logits.to(backend.device)],
    )


@given(st.integers(1, 3), st.integers(2, 6), st.lists(st.integers(4, 9), min_size=2, max_size=3))
def test_values_and_gradients(backend, batch, classes, shape):
    logits = with_gaps(backend.randn(batch, classes, *shape))
    check(backend, logits, reversed_axes(torch.randint(classes, (batch, *shape))))


@pytest.mark.parametrize("spread", [3.0, 0.05])
def test_many_parts_of_unlike_means_and_an_absent_class(backend, spread):
    shape = (15, 20, 70) if backend.name == "triton" else (60, 80, 70)
    logits = spread * (torch.randn(1, 4, *shape) + torch.randn(1, 4, shape[0], 1, 1))
    check(backend, logits, logits[:, :3].argmax(1).to(torch.uint8))


@pytest.mark.parametrize("classes", [17, 256, 257])
def test_many_classes_last_in_memory_on_prime_sizes(backend, classes):
    logits = torch.randn(2, 307, classes).mT
    check(backend, logits, torch.randint(classes, (2, 307)).to(torch.uint16))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_types(backend, dtype):
    check(backend, torch.randn(2, 3, 9, 9).to(dtype), torch.randint(3, (2, 1, 9, 9)))


def test_large_and_masked_logits(backend):
    logits = 1e4 + 30 * torch.randn(1, 3, 200)
    logits[:, 0, ::3] = -torch.inf
    check(backend, logits, torch.randint(3, (1, 200)))


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
@pytest.mark.parametrize("where", [0, 2])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_diverged_network_shows(backend, bad, where):
    logits = backend.randn(1, 3, 41)
    logits[0, where, 40] = bad
    assert pearson_loss(logits, torch.randint(3, (1, 41)).to(backend.device)).isnan()


def test_same_bits_on_any_threads(threads):
    logits, labels = torch.randn(2, 3, 50_000, requires_grad=True), torch.randint(3, (2, 50_000))
    (got,) = torch.autograd.grad(pearson_loss(logits, labels), logits)
    torch.set_num_threads(1)
    assert torch.equal(got, torch.autograd.grad(pearson_loss(logits, labels), logits)[0])


def test_float64_has_second_derivatives():
    logits, labels = torch.randn(2, 3, 7).double().requires_grad_(), torch.randint(3, (2, 7))
    assert_matches(lambda x: pearson_loss(x, labels), lambda x: definition(x, labels), [logits])
    assert torch.autograd.gradgradcheck(lambda x: pearson_loss(x, labels), logits)


@pytest.mark.parametrize("backend", ["reference", "cpu"], indirect=True)
def test_compiled_and_mapped_calls_check_labels(backend):
    logits, labels = torch.randn(2, 1, 3, 40), torch.randint(3, (2, 1, 40))
    compiled = torch.compile(pearson_loss, fullgraph=True, backend="aot_eager")
    want = torch.stack([*map(definition, logits.double(), labels)])
    assert_close(torch.vmap(pearson_loss)(logits, labels), want)
    assert_close(compiled(logits[0], labels[0]), want[0])
    with pytest.raises(ValueError, match="from 1 to 3"):
        compiled(logits[0], labels[0] + 1)
    with pytest.raises(ValueError, match="from 1 to 3"):
        torch.vmap(pearson_loss)(logits, labels + 1)


def test_operator_as_released_programs_call_it():
    logits, labels = torch.randn(2, 3, 40, requires_grad=True), torch.randint(3, (2, 40))
    results = torch.library.opcheck(torch.ops.fastops.pearson_sums, (logits, labels))
    assert set(results.values()) == {"SUCCESS"}


def test_equals_scipy():
    logits, labels = torch.randn(1, 3, 500), torch.randint(3, (1, 500))
    scores = logits.softmax(1)[0].double().numpy()
    r = [scipy.stats.pearsonr(scores[c], (labels[0] == c).double()).statistic for c in range(3)]
    assert pearson_loss(logits, labels).item() == pytest.approx((1 - np.mean(r)) / 2, rel=1e-6)


def test_one_class_everywhere_gives_a_half_and_no_gradient(backend):
    logits = backend.randn(1, 2, 50, 50).requires_grad_()
    loss = pearson_loss(logits, torch.zeros(1, 50, 50, dtype=torch.bool, device=backend.device))
    loss.backward()
    assert loss.item() == 0.5
    assert (logits.grad == 0).all()


@pytest.mark.parametrize(
    ("labels", "advice"),
    [
        (torch.tensor([[0, 1, 2, 4]]), r"0\.\.3 for 4 classes, but they run from 0 to 4"),
        (torch.tensor([[0, -1, 2, 3]]), "from -1 to 3"),
        (torch.tensor([[0, 1, 2, 2**32]]), "from 0 to 4294967296"),
        (torch.tensor([[0, 1, 2, 255]], dtype=torch.uint8), "from 0 to 255"),
        (torch.zeros(1, 4), r"\.long\(\)"),
        (torch.zeros(1, 5, dtype=torch.long), "expected logits"),
    ],
)
def test_bad_labels(backend, labels, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        pearson_loss(backend.randn(1, 4, 4), labels.to(backend.device))
