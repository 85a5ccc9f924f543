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

    class Compiled:
        def __getitem__(self, grid):
            return lambda *arguments, stream: calls.append((grid, arguments[2:], stream))

    calls, kernel, x = [], SimpleNamespace(fn=object()), torch.zeros(8).as_subclass(OnCard)
    card = SimpleNamespace(active=SimpleNamespace(get_current_stream=lambda device: "stream"))
    monkeypatch.setattr(launch, "driver", card)
    monkeypatch.setattr(torch._C, "_cuda_getDevice", lambda: 0, raising=False)
    monkeypatch.setattr(launch, "_through_triton", lambda *_: calls.append("new") or Compiled())

    def outcome(arrays, number=5, programs=3):
        launch.launch(kernel, programs, launch.Team(), arrays, number)
        return calls.pop()

    assert outcome((x, (x, x))) == "new"
    assert outcome((x[4:], (x, x))) == ((3, 1, 1), (5,), "stream")
    for arrays in [(x[1:], (x, x)), (x, (x, x[1:])), (x, (x, x.half())), (x, (x,)), (x, None)]:
        assert outcome(arrays) == "new"
    assert outcome((x, (x, x)), number=1) == outcome((x, (x, x)), programs=4) == "new"
