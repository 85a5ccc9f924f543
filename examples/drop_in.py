"""Put HartleyMHA3d into MONAI's UNet and train it on real scans.

    python examples/drop_in.py            grey and white matter on nilearn's ICBM152 T1 template
    python examples/drop_in.py FOLDER     scans in FOLDER/imagesTr, masks in FOLDER/labelsTr

This shows the layer learning inside another network. It does not measure accuracy on new subjects.
"""

import argparse
import statistics
import sys
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from nilearn import datasets
from nilearn.image import load_img
from torch import Tensor, nn

import fastops

# MONAI 1.6 applies this TorchScript decorator as it is imported, and torch 2.16 has dropped it.
vars(torch.jit).setdefault("interface", lambda decorated: decorated)

from monai.losses import DiceCELoss
from monai.networks.nets import UNet

SHAPE = (48, 64, 48)


class GlobalContext(nn.Module):
    """Lets every voxel of a feature map see the whole volume."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.attention = fastops.HartleyMHA3d(channels, modes=(6, 8, 6), heads=4)
        self.norm = nn.GroupNorm(1, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.norm(self.attention(x))


def build_network(classes: int) -> UNet:
    network = UNet(3, 1, classes, channels=(12, 24, 48), strides=(2, 2), num_res_units=1)
    first_level = network.get_submodule("model.0")
    network.set_submodule("model.0", nn.Sequential(first_level, GlobalContext(12)))
    return network


def resized(image: np.ndarray, labels: np.ndarray) -> tuple[Tensor, Tensor]:
    x, y = (torch.tensor(each, dtype=torch.float32)[None, None] for each in (image, labels))
    x = F.instance_norm(F.interpolate(x.nan_to_num(), SHAPE, mode="area"))
    return x, F.interpolate(y, SHAPE, mode="nearest-exact")


def template() -> list[tuple[Tensor, Tensor]]:
    grey = datasets.load_mni152_gm_template().get_fdata()
    white = datasets.load_mni152_wm_template().get_fdata()
    labels = np.argmax([1 - grey - white, grey, white], 0)
    return [resized(datasets.load_mni152_template().get_fdata(), labels)]


def folder_of_scans(folder: Path, most: int) -> list[tuple[Tensor, Tensor]]:
    cases = []
    for scan in sorted(folder.glob("imagesTr/[!.]*.nii*"))[:most]:
        mask = folder / "labelsTr" / scan.name.replace("_0000.nii", ".nii")
        if not mask.exists():
            sys.exit(f"{scan} has no mask at {mask}")
        image, labels = (np.squeeze(load_img(each).get_fdata()) for each in (scan, mask))
        if image.ndim != 3 or image.shape != labels.shape:
            sys.exit(
                f"{scan} is {image.shape} and its mask {labels.shape}: both must be one 3D grid"
            )
        cases.append(resized(image, labels))
    if not cases:
        sys.exit(f"found no NIfTI file in {folder / 'imagesTr'}")
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", nargs="?", type=Path)
    parser.add_argument("--steps", type=int, default=100)
    arguments = parser.parse_args()
    if arguments.steps < 20:
        parser.error("--steps must be at least 20")

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    cases = folder_of_scans(arguments.folder, arguments.steps) if arguments.folder else template()
    values = torch.cat([labels.unique() for _, labels in cases]).unique()
    network = build_network(len(values)).to(device)
    optimiser = torch.optim.Adam(network.parameters(), 3e-3)
    criterion = DiceCELoss(to_onehot_y=True, softmax=True)

    losses = []
    for step in range(1, arguments.steps + 1):
        image, labels = cases[step % len(cases)]
        loss = criterion(network(image.to(device)), torch.bucketize(labels, values).to(device))
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        losses.append(loss.item())
        if step % 10 == 0:
            print(f"step {step:4}  loss {statistics.mean(losses[-10:]):.3f}", flush=True)
    first, last = statistics.mean(losses[:10]), statistics.mean(losses[-10:])
    if not last < first:
        sys.exit(f"the loss did not fall: {first:.3f} to {last:.3f}")
    print(f"the loss fell from {first:.3f} to {last:.3f}")


if __name__ == "__main__":
    main()
