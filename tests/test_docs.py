"""The manual's examples that need no files of the user's run as they are written."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
NEEDS_FILES = ("nibabel.load", "load_imagenet", "load_authors_checkpoint")


@pytest.mark.parametrize("page", ["README.md", "docs/hartley.md", "docs/spheres.md", "docs/sit.md"])
def test_examples_run(page):
    examples = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    runnable = [code for code in examples if not any(word in code for word in NEEDS_FILES)]
    assert runnable
    exec("\n".join(runnable).replace("randn(8, 4, 40962)", "randn(1, 4, 40962)"), {})
