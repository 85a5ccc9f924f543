"""The manual's examples that need no files of the user's run as written; its commands parse."""

import re
import shlex
from pathlib import Path

import pytest

import fastops
import fastops_cli

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
NEEDS_FILES = ("nibabel.load", "load_imagenet", "load_authors_checkpoint")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page], re.DOTALL)


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks(page, "python")))
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runnable = [code for code in blocks(page, "python") if not any(w in code for w in NEEDS_FILES)]
    assert runnable
    exec("\n".join(runnable).replace("randn(8, 4, 40962)", "randn(1, 4, 40962)"), {})


def test_the_api_page_has_every_public_name():
    for name in (*fastops.__all__, *fastops.models.__all__):
        assert f"`{name}`" in PAGES["api.md"]


def test_commands_parse():
    text = "".join(block for page in PAGES for block in blocks(page, "sh")).replace("\\\n", "")
    commands = re.findall(r"\bfastops (.*)", text)
    assert len(commands) > 20
    for command in commands:
        fastops_cli.build().parse_args(shlex.split(command, comments=True), exit_on_error=False)
