"""Bad input gets a message that says what to change, and never reaches native code."""

import pytest
import torch

from fastops import HartleyConv3d, HartleyMHA3d, dht3d, idht3d, native, selu_attention
from fastops.hartley.basis import scaled_bases

VOLUME, TOKENS = torch.zeros(1, 3, 6, 7, 8), torch.zeros(1, 2, 5, 4)

MISTAKES = [
    (lambda: dht3d(torch.zeros(4, 4), 1), "at least three axes"),
    (lambda: dht3d(VOLUME.long(), 1), r"\.float\(\)"),
    (lambda: dht3d(VOLUME.cfloat(), 1), "complex64"),
    (lambda: dht3d(VOLUME.numpy(), 1), "torch.as_tensor"),
    (lambda: dht3d(VOLUME.to_sparse(), 1), "to_dense"),
    (lambda: dht3d(VOLUME, (3, 4, 4)), r"at least \(6, 8, 8\), or modes of at most \(3, 3, 4\)"),
    (lambda: dht3d(VOLUME, (1, 1)), "three of them"),
    (lambda: dht3d(VOLUME, (1, 0, 1)), "positive"),
    (lambda: dht3d(VOLUME, (1, 1.5, 1)), "integer"),
    (lambda: dht3d(VOLUME, 1, norm="none"), "'forward', 'backward' or 'ortho'"),
    (lambda: idht3d(VOLUME, (8, 8, 8)), "must be even"),
    (lambda: idht3d(torch.zeros(4, 4, 4), (4, 3, 4)), r"at least \(4, 4, 4\)"),
    (lambda: idht3d(torch.zeros(4, 4, 4), VOLUME.shape), "three of them"),
    (lambda: selu_attention(TOKENS[0, 0, 0], TOKENS, TOKENS), "batch, heads, tokens, features"),
    (lambda: selu_attention(TOKENS, TOKENS[..., :3], TOKENS), "same number of features"),
    (lambda: selu_attention(TOKENS, TOKENS, TOKENS[:, :, :3]), "same number of tokens"),
    (lambda: selu_attention(torch.zeros(1, 3, 5, 4), TOKENS, TOKENS), "equal or 1"),
    (lambda: selu_attention(TOKENS, TOKENS.half(), TOKENS), r"\.to\(dtype\)"),
    (lambda: selu_attention(TOKENS, TOKENS.to("meta"), TOKENS), r"k on meta.*\.to\(device\)"),
    (lambda: selu_attention(TOKENS, TOKENS, TOKENS, torch.ones(())), "multiply q"),
    (lambda: HartleyMHA3d(3, 2, group=3), "must divide"),
    (lambda: HartleyMHA3d(3, 2, heads=0), "heads must be a positive integer"),
    (lambda: HartleyConv3d(3, -1, 2), "out_channels must be a positive integer"),
    (lambda: HartleyMHA3d(4, 2)(VOLUME), r"expected \(batch, 4, depth"),
    (lambda: HartleyMHA3d(3, 2)(VOLUME[0, 0]), r"expected \(batch, 3, depth"),
    (lambda: HartleyMHA3d(3)(VOLUME), "do not fit"),
    (lambda: HartleyMHA3d(3, 2)(VOLUME.double()), "weights are torch.float32"),
    (lambda: HartleyMHA3d(3, 2, device="meta")(VOLUME), "weights on meta"),
]


@pytest.mark.parametrize(("mistake", "advice"), MISTAKES, ids=[advice for _, advice in MISTAKES])
def test_message(mistake, advice):
    with pytest.raises((TypeError, ValueError), match=advice):
        mistake()


def test_operators_check_their_own_arguments(kernels):
    ops, x, name = torch.ops.fastops, VOLUME.to(kernels.device), kernels.name
    for call in [
        lambda: ops.dht3d(x, [4, 1, 1], 1.0, None, name),
        lambda: ops.dht3d(x, [0, 1, 1], 1.0, None, name),
        lambda: ops.dht3d(x, [2, 2, 2], 1.0, [3, 1, 1], name),
        lambda: ops.idht3d(x, [8, 8, 8], 1.0, torch.float32, False, name),
        lambda: ops.selu_attention(x[0], x[0, :1], x[0], 1.0, name),
        lambda: ops.selu_attention_backward(x[0], x[0], x[0], x[0, :1], 1.0, name),
        lambda: ops.selu_attention_backward(x[0], x[0, :1], x[0], x[0], 1.0, name),
    ]:
        with pytest.raises(ValueError):
            call()


def test_native_code_checks_its_arrays():
    bases, _ = scaled_bases(VOLUME, (1, 1, 1), 0.0, "cpu")
    spectrum = torch.zeros(1, 3, 2, 2, 2)
    native.run("dht", bases, 1.0, VOLUME, spectrum)
    for arguments in [
        (bases, 1.0, VOLUME[..., :7], spectrum),
        (bases, 1.0, VOLUME, spectrum[:, :2]),
        (bases, 1.0, VOLUME, spectrum.bfloat16()),
        (bases, 1.0, VOLUME[:0], spectrum[:0]),
        (bases[:2], 1.0, VOLUME, spectrum),
        ([basis[:2] for basis in bases], 1.0, VOLUME, spectrum),
        (bases, 1.0, VOLUME),
    ]:
        with pytest.raises(ValueError):
            native.run("dht", *arguments)
