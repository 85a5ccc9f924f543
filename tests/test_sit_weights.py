"""Outside weights in SiT, against the packages that they come from."""

import copy
import fractions

import pytest
import torch
from torch import nn

from fastops.models.surface.checkpoints import load_authors_checkpoint
from fastops.models.surface.imagenet import load_imagenet
from fastops.models.surface.sit import SiT, sit_tiny

from .compare import assert_close
from .test_embed import PATCHES
from .test_sit import shaken, surfaces

TABLE = PATCHES.flip(0).roll(4, 1)
TIMM = {"qkv_bias": True, "norm_eps": 1e-6}
OLD_NAMES = {
    ".0.to_": ".0.fn.to_",
    ".1.net.0.": ".1.norm.",
    ".1.net.1.": ".1.fn.net.0.",
    ".1.net.4.": ".1.fn.net.3.",
}


def ours(outputs=1, **options):
    return SiT(2, outputs, **{"dim": 128, "depth": 2, "heads": 2, "patches": PATCHES} | options)


class Theirs(nn.Module):
    """vit-pytorch's transformer between layers with the names in the authors' checkpoints."""

    def __init__(self, old):
        super().__init__()
        self.transformer = pytest.importorskip("vit_pytorch.vit").Transformer(128, 2, 2, 64, 512)
        if old:
            self.transformer.norm = nn.Identity()
        self.to_patch_embedding = nn.Sequential(nn.Flatten(2), nn.Linear(30, 128))
        self.cls_token = nn.Parameter(torch.randn(1, 1, 128))
        self.pos_embedding = nn.Parameter(torch.randn(1, 21, 128))
        self.mlp_head = nn.Sequential(nn.LayerNorm(128), nn.Linear(128, 1))
        self.old = old
        shaken(self)

    def forward(self, x, pool="token"):
        x = self.to_patch_embedding(x[:, :, TABLE].permute(0, 2, 3, 1))
        x = torch.cat([self.cls_token.expand(len(x), 1, -1), x], 1) + self.pos_embedding
        x = self.transformer(x)
        return self.mlp_head(x[:, 0] if pool == "token" else x.mean(1))

    def checkpoint(self):
        state = dict(self.state_dict())
        for new, old in OLD_NAMES.items() if self.old else ():
            state = {key.replace(new, old): value for key, value in state.items()}
        return state


def assert_refused(model, message, load, *arguments):
    before = copy.deepcopy(model.state_dict())
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        load(model, *arguments)
    assert all(torch.equal(value, before[key]) for key, value in model.state_dict().items())


@pytest.mark.parametrize("old", [True, False])
@pytest.mark.parametrize("pool", ["token", "mean"])
def test_authors_files(tmp_path, old, pool):
    theirs, model, x = Theirs(old), ours(pool=pool, encoder_norm=not old), surfaces(16)
    torch.save(theirs.checkpoint(), tmp_path / "sit.pth")
    rows = [range(20), *TABLE.T.tolist()]
    (tmp_path / "table.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
    report = load_authors_checkpoint(model, tmp_path / "sit.pth", tmp_path / "table.csv")
    assert set(report.loaded) == set(model.state_dict()) and report.kept == report.ignored == ()
    assert_close(model(x), theirs.double()(x.double(), pool))


def test_a_wrapped_checkpoint_for_a_new_task():
    state = {f"module.{key}": value for key, value in Theirs(True).checkpoint().items()}
    model = ours(4, confounds=1)
    report = load_authors_checkpoint(
        model, {"epoch": 3, "model_state_dict": state}, TABLE, head=False
    )
    assert report.ignored == ("mlp_head.1.weight", "mlp_head.1.bias", "epoch")
    assert {key.split(".")[0] for key in report.kept} == {"head", "deconfound"}
    assert torch.equal(model.token, state["module.cls_token"])


@pytest.mark.parametrize(
    "options, message",
    [
        ({"depth": 1}, "no place in the model: transformer.layers.1"),
        ({"depth": 3}, "missing from the source: transformer.layers.2"),
        ({"outputs": 2}, r"mlp_head.1.weight \(\(1, 128\) where the model has \(2, 128\)"),
        ({"heads": 4}, "heads=2"),
        ({"encoder_norm": True}, "encoder_norm=False"),
        (TIMM, "qkv_bias=False, norm_eps=1e-05"),
    ],
)
def test_another_model_is_refused(options, message):
    assert_refused(
        ours(**options), message, load_authors_checkpoint, Theirs(True).checkpoint(), TABLE
    )


def test_a_bad_checkpoint_or_table_is_refused(tmp_path):
    state, path = Theirs(True).checkpoint(), tmp_path / "sit.pth"
    torch.save(state | {"object": fractions.Fraction(1, 2)}, path)
    (tmp_path / "cut.pth").write_bytes(path.read_bytes()[:1000])
    for message, checkpoint, table in [
        ("more than tensors", path, TABLE),
        ("damaged", tmp_path / "cut.pth", TABLE),
        ("no place in the model: extra", state | {"extra": torch.ones(1)}, TABLE),
        ("not a tensor", state | {"cls_token": 1.0}, TABLE),
        ("must be a state_dict", [state], TABLE),
        ("missing from the source", {}, TABLE),
        ("patch table", state, TABLE.T),
        ("162 vertices", state, TABLE + 1),
    ]:
        assert_refused(ours(), message, load_authors_checkpoint, checkpoint, table)


def random_vit(**options):
    timm = pytest.importorskip("timm")
    sizes = {"img_size": 32, "embed_dim": 128, "depth": 2, "num_heads": 2}
    return shaken(timm.create_model("vit_tiny_patch16_224", **sizes | options))


@torch.no_grad()
def assert_reproduces(model, vit, image):
    tokens = vit._pos_embed(vit.patch_embed(image))
    exact = vit.eval().double().blocks(tokens.double())
    assert_close(model.encoder(tokens), exact)
    assert_close(model.head_norm(model.encoder(tokens, True)), vit.norm(exact[:, :1]))
    assert_close(model.double().encoder(tokens.double()), exact)


def test_random_timm_weights():
    model, vit = ours(**TIMM), random_vit()
    report = load_imagenet(model, vit)
    assert len(report.loaded) + len(report.ignored) == len(vit.state_dict())
    assert {key.split(".")[0] for key in report.kept} == {"token", "position", "embed", "head"}
    assert_reproduces(model, vit, torch.randn(2, 3, 32, 32))


def test_imagenet_weights():
    timm = pytest.importorskip("timm")
    try:
        vit = timm.create_model("vit_tiny_patch16_224", pretrained=True)
    except Exception as error:  # the hub's client has many ways to say that it is offline
        pytest.skip(f"the model hub cannot be reached: {error}")
    model = sit_tiny(2, patches=PATCHES, **TIMM)
    load_imagenet(model)
    assert_reproduces(model, vit, torch.randn(1, 3, 224, 224))


def test_another_vit_is_refused():
    assert_refused(ours(), "qkv_bias=True, norm_eps=1e-06", load_imagenet, random_vit())
    for message, source in [
        ("heads=4", random_vit(num_heads=4)),
        ("no place in the model: blocks.0.ls1", random_vit(init_values=0.1)),
        ("exact GELU", random_vit(act_layer="gelu_tanh")),
        ("VisionTransformer", nn.Linear(1, 1)),
        ("no default for dim=128", None),
    ]:
        assert_refused(ours(**TIMM), message, load_imagenet, source)
