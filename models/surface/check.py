"""`fastops surf check`, which training also runs first."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from isal.isal_zlib import crc32

from ..console import attempt_each, say, span
from ..errors import about, collecting, refuse
from ..options import PathLike
from ..splits import leaks
from .cohort import ALL_CHANNELS, Cohort, Entry
from .cortex import Reader, by_position


@dataclass(frozen=True)
class Facts:
    entry: Entry
    names: list[str] | None
    channels: int
    vertices: int
    cortex: int  # vertices
    checksum: int  # of the values, by which a resumed run knows its data
    notes: list[str]


@dataclass(frozen=True)
class Survey:
    """A cohort in which every file has been read."""

    cohort: Cohort
    facts: list[Facts]
    channels: list[str]


def check(
    data: PathLike, /, *, target: str | None = None, confound: list[str] | None = None
) -> Survey:
    """Read every file of a manifest, and list all that would stop training or prediction.

    Args:
        data: A CSV with subject, hemisphere, sphere, and file or a column a channel.
        target: Also check the numbers in this column.
        confound: And in these.
    """
    cohort, reader = Cohort.read(Path(data)), Reader()
    problems = cohort.problems + leaks(cohort.entries)
    for column in filter(None, [target, *(confound or [])]):
        with collecting(problems):
            cohort.numbers(column, [entry for entry in cohort.entries if entry.split != "test"])

    def inspect(entry: Entry) -> Facts:
        with about(entry):
            cortex = reader.read(entry)
        checksum = sum(crc32(channel[cortex.valid]) for channel in cortex.values)
        channels, vertices = cortex.values.shape
        inside = int(cortex.valid.sum())
        return Facts(entry, cortex.names, channels, vertices, inside, checksum, cortex.notes)

    facts = list(attempt_each(inspect, cohort.entries, "checking", problems))
    say(*(f"note: {each.entry}: {note}" for each in facts for note in each.notes))
    channels = _channels(facts, problems) if facts else []
    refuse(problems)
    sizes = [each.vertices for each in facts]
    say(
        f"{len(facts)} hemispheres of {len({each.entry.subject for each in facts})} subjects; "
        f"channels: {', '.join(channels)}",
        f"{len({each.entry.sphere for each in facts})} spheres of "
        f"{span(min(sizes), max(sizes))} vertices",
    )
    if unmasked := sum(each.cortex == each.vertices for each in facts):
        say(f"note: {unmasked} hemispheres have no mask and no NaN, so their medial wall is data")
    return Survey(cohort, facts, channels)


def _channels(facts: list[Facts], problems: list[str]) -> list[str]:
    """The usual names. Maps that tools named after each subject or file go by their position."""
    sets = Counter(frozenset(each.names or ()) for each in facts)
    usual = sets.most_common(1)[0][0]
    typical = [each for each in facts if frozenset(each.names or ()) == usual]
    personal = len(sets) > 1 and len({each.entry.subject for each in typical}) == 1
    shared = frozenset.intersection(*sets)
    named = bool(usual) and not (ALL_CHANNELS in facts[0].entry.files and personal and not shared)
    count = Counter(each.channels for each in facts).most_common(1)[0][0]
    channels = list(typical[0].names or ()) if named else by_position(count)
    if ALL_CHANNELS not in facts[0].entry.files:
        channels.sort()
    problems += [
        f"{each.entry}: {next(iter(each.entry.files.values()))} holds "
        f"{', '.join(each.names or by_position(each.channels))}, "
        f"where others hold {', '.join(channels)}"
        for each in facts
        if each.channels != len(channels) or (named and each.names and set(each.names) != usual)
    ]
    return channels
