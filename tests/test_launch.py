"""The arithmetic and the cache that all Triton launchers share."""

from types import SimpleNamespace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

launch = pytest.importorskip("fastops.launch")


@given(st.integers(1, 2000), st.sampled_from([48, 96, 192]))
@settings(max_examples=200)
def test_two_tiles_cover_a_width_in_the_fewest_steps(width, most):
    wide, narrow = launch.two_tiles(width, most)
    assert wide.bit_count() == 1 and narrow.bit_count() <= 1
    assert wide >= 16 and (narrow == 0 or 16 <= narrow < wide)
    assert wide + narrow <= most
    assert launch.cdiv(width, wide + narrow) == launch.cdiv(width, most)


def test_a_compiled_kernel_is_reused_only_for_calls_of_its_kind(monkeypatch):
    class OnCard(torch.Tensor):
        def get_device(self):
            return 0

    def run(programs, _y, _z, stream, function, metadata, _about, _enter, _exit, *arguments):
        calls.append((programs, stream, function, metadata, arguments))

    calls, kernel, x = [], SimpleNamespace(fn=object()), torch.zeros(8).as_subclass(OnCard)
    binary = SimpleNamespace(run=run, function="function", packed_metadata="metadata")
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, raising=False)
    monkeypatch.setattr(torch._C, "_cuda_getCurrentRawStream", lambda _: "stream", raising=False)
    monkeypatch.setattr(launch, "_through_triton", lambda *_: calls.append("new") or binary)

    def outcome(arrays, number=5, programs=3):
        launch.launch(kernel, programs, launch.Team(), arrays, number)
        return calls.pop()

    assert outcome((x, (x, x), None)) == "new"
    at = x.data_ptr()
    started = 4, "stream", "function", "metadata", (at + 16, (at, at), None, 5)
    assert outcome((x[4:], (x, x), None), programs=4) == started
    assert outcome((x, (x, x), None), number=1) == outcome((x[1:], (x, x), None)) == "new"
    for rest in [((x, x[1:]), None), ((x, x.half()), None), ((x,), x, None), ((x, x), x)]:
        assert outcome((x, *rest)) == "new"
