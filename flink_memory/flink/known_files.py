"""Tells the records of files that a memory has read from new ones. It goes by content, and not by names.

A file that begins with all the records of a known file goes on as that file. Of its other records, one with
an event time is left out if any known file had it, or another file of its source does. One without may be
the same words said again, so it is left out only if its file is a mended copy of one that was under way.
"""

from __future__ import annotations

import bisect
import os
from array import array
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from hashlib import blake2b
from pathlib import Path
from zlib import crc32

import numpy as np

from flink_memory.errors import RestoreError
from flink_memory.inputs.source import Source
from flink_memory.memory.types.hashing import digest
from flink_memory.runtime.standing.bookmarks import Offsets, key_group
from flink_memory.runtime.standing.fingerprints import DTYPE, Fingerprints
from flink_memory.runtime.standing.inputs import FILE, Input
from flink_memory.runtime.standing.rules import OVERRIDE
from flink_memory.runtime.standing.standing import Standing

#: Fewer records with no time, such as one greeting, can be in two files by chance.
_TELLING = 8
_LEFT_OUT = np.uint64(1)


def settings_of(source: Source) -> str:
    """A hash of what decides whose a record is."""
    return digest(source.keys, source.key_types, source.changes, size=4)


def _overlaps(records: int, places: np.ndarray, their_places: np.ndarray) -> bool:
    """Whether a file begins or ends with a passage of another, given where their shared records are.

    A record that was said twice may be matched with the wrong one, so most must be neighbours, and not all.
    """
    theirs = np.full(records, -1)
    theirs[places] = their_places
    ends = (theirs[:_TELLING], theirs[-_TELLING:]) if records >= _TELLING else ()
    return any(end.min() >= 0 and np.count_nonzero(np.diff(end) == 1) >= _TELLING / 2 for end in ends)


class ReadFile:
    """One file: first its records as they pass, and then what `KnownFiles.identify` has made of them."""

    def __init__(self, source: Source, path: Path | None) -> None:
        self.source = source.name
        self.label = str(path and path.absolute())
        self.settings = f"{settings_of(source)}.{digest(source.time, repr(source.times), size=4)}"
        self.records = 0
        self.times: list[int] | None = None
        self._hashes, self._outline = bytearray(), array("q")
        self.name = ""
        #: As in `Input`, up to this reading.
        self.written: list[list[int]] = []
        self.input = Input(FILE, self.label, base={})
        #: The place from which on it has records to read.
        self.first = 0
        #: Whether the store is to take it as the file's new version, even if it has nothing to read.
        self.is_accepted = False
        self.fingerprints: Fingerprints
        #: For each place, whether the record has finished if it is of that key. Bookmarks decide that.
        self.in_doubt: dict[int, Callable[[str], bool]] = {}

    def add(self, content: bytes, key: str, timestamp: int | None) -> int:
        """Returns the record's place in the file."""
        self._hashes += blake2b(content, digest_size=8).digest()
        self._outline.append(crc32(key.encode()) ^ (timestamp or 0))
        if timestamp is not None:
            times = self.times = self.times or [timestamp, timestamp]
            if not times[0] <= timestamp <= times[1]:
                times[timestamp > times[1]] = timestamp
        self.records += 1
        return self.records - 1

    def close(self) -> None:
        """Equal records are numbered, so that a file which has one more of them has a new one."""
        hashes = np.frombuffer(self._hashes, DTYPE)
        order = np.argsort(hashes, kind="stable")
        repeats = np.empty_like(hashes)
        repeats[order] = np.arange(self.records) - np.searchsorted(hashes[order], hashes[order])
        self.fingerprints = (hashes + 2 * repeats) & ~_LEFT_OUT

    def beginnings(self, lengths: list[int]) -> dict[int, str]:
        """The hash of its first records, for each of these sorted numbers of them."""
        found, running, at = {}, blake2b(digest_size=16), 0
        for length in lengths[: bisect.bisect(lengths, self.records)]:
            running.update(self._hashes[8 * at : 8 * length])
            found[length], at = running.hexdigest(), length
        return found

    def outline(self, length: int) -> str:
        """A hash of its first records' keys and times."""
        return blake2b(self._outline[:length], digest_size=8).hexdigest()

    def has_the_outline_of(self, known: Input) -> bool:
        """The sign of an export that was made again with another column, or with other types."""
        telling = known.times and known.times[0] < known.times[1] and known.records >= _TELLING
        return bool(telling) and known.outline == self.outline(known.records)

    def is_new(self, place: int, key: str) -> bool:
        if place < self.first:
            return False
        if (has_finished := self.in_doubt.get(place)) and has_finished(key):
            self.fingerprints[place] |= _LEFT_OUT
        return not self.fingerprints.item(place) & 1

    def described(self) -> Input:
        written = list(self.written)
        if os.path.isfile(self.label) and not (written and written[-1][0] >= self.records):
            written.append([self.records, os.stat(self.label).st_mtime_ns // 1000])
        return replace(
            self.input,
            written=written,
            label=self.label,
            settings=self.settings,
            identity=self.beginnings([self.records])[self.records],
            records=self.records,
            left_out=int(np.count_nonzero(self.fingerprints[self.first :] & _LEFT_OUT)),
            times=self.times,
            outline=self.outline(self.records),
        )


@dataclass
class KnownFiles:
    """With `fresh`, every file is unread. With `override`, what would be refused is left out or read."""

    job: str
    standing: Standing
    load: Callable[[Mapping[str, Input]], Mapping[str, Fingerprints]]
    fresh: bool = False
    override: bool = False

    def __post_init__(self) -> None:
        self._inputs = {name: one for name, one in self.standing.inputs.items() if one.kind == FILE}
        #: The interrupted files of which the input has a later version.
        self.replaced: list[str] = []
        #: How many unread records are left out because two files have them.
        self.shared = 0

    def identify(self, files: list[ReadFile]) -> None:
        """Name each file, and mark the records that the memory has."""
        for file in files:
            file.close()
        self._continue(files)
        taken = {file.name for file in files}
        latest = {one.label: name for name, one in self._inputs.items() if name not in taken}
        plans = []
        for number, file in enumerate(files):
            known = self._inputs.get(file.name)
            earlier = None if known else latest.get(file.label)
            file.name = file.name or FILE + digest(self.standing.start, number, file.label, size=6)
            file.written = known.written if known else []
            if known and not self.fresh:
                file.input, file.first = known, (known.base or {}).get("0", 0)
            if earlier and (self.fresh or not self.standing.has_read(earlier)):
                self.replaced += [earlier] * self._is_under_way(earlier)
            elif not self.fresh:
                plans.append((file, earlier, self._to_compare(file, earlier)))
        wanted = {name for file, _, names in plans for name in names}
        wanted |= {file.name for file, *_ in plans if file.input.left_out and self._is_under_way(file.name)}
        lists = self.load({name: self._inputs[name] for name in wanted}) if wanted else {}
        for file, earlier, names in plans:
            if (own := lists.get(file.name)) is not None:
                file.fingerprints[: len(own)] = own
            for name in names:
                self._compare(file, name, lists[name], is_earlier=name == earlier)
        for source in {file.source for file in files}:
            self._leave_out_shared([file for file in files if file.source == source and file.times])

    def _leave_out_shared(self, files: list[ReadFile]) -> None:
        """What an interrupted file has yet to read stays with it, since its bookmarks count on that."""
        if len(files) < 2:
            return
        parts = [file.fingerprints[file.first : file.input.records] for file in files]
        kept = sum(map(len, parts))
        parts += [file.fingerprints[file.input.records :] for file in files]
        unread = np.concatenate(parts)
        shared = unread & _LEFT_OUT == 0
        shared[:kept] = shared[np.unique(unread, return_index=True)[1]] = False
        self.shared += int(shared.sum())
        for part, marks in zip(parts, np.split(shared, np.cumsum([*map(len, parts)])), strict=False):
            part[marks] |= _LEFT_OUT

    def _continue(self, files: list[ReadFile]) -> None:
        """Give each file the name of the longest known one with whose records it begins."""
        by_identity: dict[tuple[int, str | None], list[str]] = {}
        for name, one in self._inputs.items():
            by_identity.setdefault((one.records, one.identity), []).append(name)
        lengths = sorted({records for records, _ in by_identity})
        for same_path in (True, False):
            for file in (file for file in files if not file.name):
                for beginning in reversed(file.beginnings(lengths).items()):
                    telling = file.times or beginning[0] >= min(_TELLING, file.records)
                    names = by_identity.get(beginning, [])
                    fits = (
                        n for n in names if (self._inputs[n].label == file.label if same_path else telling)
                    )
                    if found := next(fits, None):
                        file.name = found
                        names.remove(found)
                        break

    def _to_compare(self, file: ReadFile, earlier: str | None) -> list[str]:
        if file.input.records == file.records:
            return []

        def may_share(one: Input) -> bool:
            if file.times and one.times:
                return one.times[0] <= file.times[1] and file.times[0] <= one.times[1]
            is_whole = not (file.times or one.times or file.input.records or one.label == file.label)
            return is_whole and min(one.records, file.records) >= _TELLING

        others = (name for name, one in self._inputs.items() if name != file.name and may_share(one))
        return [name for name in dict.fromkeys([earlier, *others]) if name and self.standing.has_read(name)]

    def _compare(self, file: ReadFile, name: str, theirs: Fingerprints, *, is_earlier: bool) -> None:
        known, start = self._inputs[name], file.input.records
        ours = file.fingerprints[start:] & ~_LEFT_OUT
        _, places, their_places = np.intersect1d(ours, theirs & ~_LEFT_OUT, True, return_indices=True)
        if is_earlier and known.settings[-8:] != file.settings[-8:] and not len(places):
            # Times are respelt, so other settings for them leave no record as it was.
            return self._refuse(file, "was read with other settings for its times", "read it as new")
        if 2 * len(places) < known.records and file.has_the_outline_of(known):
            self._refuse(
                file, f"seems to be the {known.label} that was read, with other fields", "read it as new"
            )
        under_way = self._is_under_way(name)
        has_most = len(places) >= known.records * (0.5 if is_earlier else 0.9)
        if not (file.times or has_most or _overlaps(len(ours), places, their_places)):
            return None
        if not file.times and not is_earlier:
            return self._refuse(file, f"has records of {known.label}, which was read", "read it as new")
        if not file.times and not under_way:
            problem = "has changed since it was read, or is now read with other settings"
            self._refuse(file, problem, "read only the records that differ")
            file.is_accepted = True
        if is_earlier and under_way and len(places):
            self.replaced.append(name)
        places += start
        unfinished_from = self.standing.least_unfinished(name).get("0", 0)
        finished = (their_places < unfinished_from) | (theirs[their_places] & _LEFT_OUT).astype(bool)
        file.fingerprints[places[finished]] |= _LEFT_OUT
        offsets, groups = self.standing.partitions(name).get("0", Offsets()), self.standing.key_groups
        unfinished = {offset for offset, _ in (*offsets.waiting, *offsets.holes)}
        doubtful = ~finished & (their_places < offsets.next)
        for place, theirs_at in zip(places[doubtful].tolist(), their_places[doubtful].tolist(), strict=True):
            if theirs_at not in unfinished:
                file.in_doubt[place] = lambda key, at=theirs_at: at < offsets.next_of(key_group(key, groups))  # type: ignore[misc]
        return None

    def _is_under_way(self, name: str) -> bool:
        return (self._inputs[name].base or {}).get("0", 0) < self._inputs[name].records

    def _refuse(self, file: ReadFile, problem: str, override: str) -> None:
        if not self.override:
            raise RestoreError(
                f"{file.label} {problem}, so the job cannot tell which of its records are new. Nothing was "
                "run.\nMove it away, and put the new records in a file of their own. To read all of the "
                f"input again, and store it again, add --fresh.\nTo {override}, set {OVERRIDE}."
            )
