"""`fastops seg predict`."""

from pathlib import Path

from ..console import progress, say
from ..errors import about, collecting, refuse
from ..options import Device, PathLike, choose_device
from ..outputs import check_free, file_name
from ..splits import Split, only
from .cases import find_cases
from .overlays import save_picture, views
from .scan import open_channels, read_scan
from .segmenter import Segmenter, Size


def predict(
    model: PathLike,
    data: PathLike,
    /,
    *,
    out: PathLike,
    split: Split | None = None,
    size: Size | None = None,
    device: Device = "auto",
    overwrite: bool = False,
) -> list[Path]:
    """Write <case>.nii.gz for each case, and a picture of it in overlays/.

    Args:
        model: A run's model.safetensors.
        data: A BraTS, Decathlon or nnU-Net folder, a CSV manifest, a folder of scans, or one scan.
        out: The folder to write to.
        split: Predict only this split of the data.
        size: Run at the training data's full size, or at the training size and upsample.
            Default: the one that did better on validation.
        device: Auto: a CUDA device if there is one.
        overwrite: Replace earlier masks.
    """
    out, segmenter, found = Path(out), Segmenter.load(model), find_cases(Path(data))
    segmenter.network.to(choose_device(device))
    refuse(found.problems)
    cases = only(found.cases, split)
    targets = [(out / c.mask_name, out / "overlays" / f"{file_name(c.name)}.png") for c in cases]
    inputs = [path for case in found.cases for path in case.files]
    check_free([path for pair in targets for path in pair], overwrite, inputs)

    # One bad case does not hold up the others.
    written, problems = [], list[str]()
    for case, (mask_file, picture) in progress(
        list(zip(cases, targets, strict=True)), "predicting"
    ):
        with collecting(problems), about(case):
            scan = read_scan(open_channels(case, segmenter.description.channels))
            mask = segmenter.segment(scan, size)
            scan.grid.write_mask(mask_file, mask)
            save_picture(picture, views(scan, mask))
            say(*(f"note: {case}: {note}" for note in scan.notes))
            written.append(mask_file)
    say(f"Wrote {len(written)} of {len(cases)} masks to {out}")
    refuse(problems)
    return written
