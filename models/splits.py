"""Training, validation and test sets that share no subject."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Protocol

from .console import say
from .errors import InputError
from .manifest import key

Split = Literal["train", "validation", "test"]
_SPELLINGS: dict[str, Split] = {
    **dict.fromkeys(("train", "training", "tr"), "train"),
    **dict.fromkeys(("validation", "val", "valid", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "ts"), "test"),
}


class Member(Protocol):
    @property
    def subject(self) -> str: ...
    @property
    def split(self) -> Split | None: ...


def parse_split(text: str) -> Split:
    if key(text) not in _SPELLINGS:
        raise InputError(f"the split is {text!r}; it must be train, validation or test")
    return _SPELLINGS[key(text)]


def leaks(items: Sequence[Member]) -> list[str]:
    """A problem for each subject that the user's own split puts on two sides."""
    sides: dict[str, dict[Split | None, str]] = {}
    for item in items:
        sides.setdefault(key(item.subject), {})[item.split] = item.subject
    return [
        f"subject {next(iter(found.values()))} is in {' and '.join(map(str, found))}; "
        "keep all of a subject's rows in one split"
        for found in sides.values()
        if len(found) > 1
    ]


def only[Item: Member](items: Sequence[Item], split: Split | None) -> list[Item]:
    chosen = [item for item in items if split in (None, item.split)]
    if not chosen:
        raise InputError(f"nothing in the data has the split {split!r}")
    return chosen


def hold_out[Item: Member](items: Sequence[Item], split: Split, share: float) -> list[Item]:
    """Move `share` of the training subjects to `split`, unless it has members already.

    Subjects are ranked by a hash, so neither the seed nor the rows' order changes the choice.
    """
    given: list[Any] = list(items)
    given = [replace(item, split=item.split or "train") for item in given]
    subjects = {key(item.subject) for item in given if item.split == "train"}
    if len(subjects) < 2 or any(item.split == split for item in given):
        return given
    ranked = sorted(subjects, key=lambda subject: hashlib.sha256(subject.encode()).digest())
    held = set(ranked[: min(len(ranked) - 1, max(1, round(share * len(ranked))))])
    return [replace(item, split=split) if key(item.subject) in held else item for item in given]


def for_training[Item: Member](items: Sequence[Item]) -> tuple[list[Item], list[Item]]:
    """The training and the validation set."""
    training = only(items, "train")
    if validation := [item for item in items if item.split == "validation"]:
        return training, validation
    say("There is one subject, so it is also validated on: the scores say nothing of new subjects.")
    return training, training
