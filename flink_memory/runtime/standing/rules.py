"""The rule for a second start: a job goes on from where its memory stands, or refuses and says how to."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from flink_memory.errors import RestoreError
from flink_memory.runtime.standing.inputs import FILE, PROGRAM, TABLE, Start
from flink_memory.runtime.standing.standing import Pass, Standing

#: How many checkpoint folders a pass names. A start that takes no checkpoint must not hide the one before.
_REMEMBERED_FOLDERS = 32
OVERRIDE = "agent.allow-store-mismatch: true"


def check(standing: Standing, start: Start, key_groups: int | None = None) -> None:
    """Refuse a start that has no checkpoint, unless the store alone lets it go on exactly."""
    passes = [one for one in standing.overlapping(start.takes_over) if one.checkpoint]
    if start.fresh or (problem := _problem(standing, start, passes, key_groups)) is None:
        return
    if standing.imported:
        way = f"set {OVERRIDE} for one start" if start.program else "add --fresh for one start"
        raise RestoreError(
            "This job cannot go on from where its memory stands: the memory was imported from an export that "
            "does not say how far its job had read.\nLet that job finish, or stop it with --drain, and "
            "import a new export. Or move the files that it has read out of the input for good, give a "
            f"topic `start: committed`, and {way}."
        )
    unfinished = passes or [one for one in standing.passes if standing.partial]
    folder = next((folder for one in reversed(unfinished) for folder in one.folders), None)
    kept = f" It kept its checkpoints in {folder}" if folder else ""
    if start.program:
        ways = f"`flink run -s PATH`.{kept and kept + '.'}\nTo take this program's input as new"
    else:
        ways = (
            f"--from-savepoint PATH.{kept and kept + ', where this start found none that fits.'}\n"
            "To read the input again, and store it again, add --fresh.\n"
            "To go on from what the store has, and give up exactly-once for this start"
        )
    raise RestoreError(
        f"This job cannot go on from where its memory stands: {problem}\n"
        f"To lose and repeat nothing, restore its last savepoint or checkpoint with {ways}, set {OVERRIDE}."
    )


def check_restore(standing: Standing, start: Start, restored: Pass) -> None:
    """Refuse a restore that would leave new files unread, or another pass's commit half done."""
    if (
        start.seen is not None
        and restored.spool
        and start.spool
        and Path(start.spool).name != Path(restored.spool).name
    ):
        problem = "it was taken while the job read files with other records. Put those files back"
    elif changes_bounds(standing, start):
        problem = "it keeps the setting of `bounded` that it was taken with. Start the job without it"
    elif standing.partial and standing.passes[-1] is not restored:
        problem = "a run on another input was stopped in the middle of a commit. Start that one again first"
    else:
        return
    raise RestoreError(f"Cannot restore this checkpoint: {problem}, or set {OVERRIDE}.")


def changes_bounds(standing: Standing, start: Start) -> bool:
    return any(standing.inputs.get(name, one).bounded != one.bounded for name, one in start.inputs.items())


def _problem(standing: Standing, start: Start, passes: list[Pass], key_groups: int | None) -> str | None:
    if standing.unrecorded and start.inputs:
        return "an earlier release wrote the memory, and did not note how far it had read."
    moved = start.replaces and start.seen_bookmark != standing.newest_bookmark
    if standing.start and (start.seen != standing.start or moved) and not start.program:
        return (
            "the client did not see the memory as it is now. Submit the job from a machine that reaches its "
            "store, and while no other start is under way."
        )
    if standing.partial:
        return (
            "it was stopped in the middle of a commit, which only its checkpoint can complete. Without that, "
            "the records of that one checkpoint run again, and some are stored twice."
        )
    if any(start.program or PROGRAM in one.inputs for one in passes):
        return "only its checkpoint knows how far a PyFlink or Java program has read."
    for name in start.takes_over:
        given = start.inputs.get(name) or standing.inputs[name]
        if given.since is not None and name in standing.inputs and standing.has_read(name):
            if standing.inputs[name].base is None:
                return f"only its checkpoint knows how far it has read the {given.kind} {given.label}."
            if given.kind == TABLE and given.settings != standing.inputs[name].settings:
                return (
                    f"it has read the table {given.label} with another statement, so it cannot tell which "
                    "rows are new. If this table has other rows, give it another name."
                )
            if given.undated and any(name in one.inputs and one.first > given.first for one in passes):
                return (
                    f"it was reading the table {given.label} again. Its rows have no `time`, so the job "
                    "cannot tell a row that it had not reached from one that has changed back since."
                )
            if standing.partitions(name) and key_groups not in (None, standing.key_groups):
                return f"it had a pipeline.max-parallelism of {standing.key_groups}. Set that again."
            if standing.partitions(name) and given.settings != standing.inputs[name].settings:
                return (
                    f"it was reading the {given.kind} {given.label} by another key or time. Set that again."
                )
    if any(one.stateful for one in passes):
        return "its keys have short-term memory or timers, which only its checkpoint holds."
    return None


def begin(
    standing: Standing, start: Start, lineage: str, folder: str | None, key_groups: int, *, restored: bool
) -> None:
    """Enter a start, whose number `standing` has already."""
    if start.is_bounded_program:
        return
    if key_groups != standing.key_groups:
        for name in filter(standing.partitions, standing.inputs):
            standing.inputs[name].base = None  # Its bookmarks are by other key groups.
        standing.key_groups = key_groups
    earlier = standing.pass_of(lineage)
    inputs, spool, replaced = start.inputs, start.spool, start.replaces
    if earlier and earlier.spool and spool:
        # A restored source goes on with the copy of the files that it had.
        inputs = {name: given for name, given in inputs.items() if given.kind != FILE}
        inputs |= {name: standing.inputs[name] for name in earlier.inputs if name.startswith(FILE)}
        spool, replaced = earlier.spool, []
    for name, given in inputs.items():
        if restored and not earlier:
            # The restored source is at a place that the store has not been told.
            given = replace(given, base=None, since=None, begun=True)
        elif earlier and name in earlier.inputs and standing.inputs[name].may_be(given):
            given = standing.inputs[name]
        is_unread = given.since is None
        standing.inputs[name] = (
            replace(given, since=standing.start, first=standing.start) if is_unread else given
        )
    going_on, superseded = (
        earlier or Pass(lineage, [], first=standing.start),
        standing.overlapping([*inputs, *replaced]),
    )
    folders = list(dict.fromkeys(filter(None, [folder, *going_on.folders])))[:_REMEMBERED_FOLDERS]
    standing.passes = [
        *(one for one in standing.passes if one not in superseded and one is not earlier and one.inputs),
        replace(
            going_on,
            inputs=list(inputs),
            spool=spool,
            start=standing.start,
            folders=folders,
            sinks_name=start.sinks_name,
        ),
    ]
    needed = {name for one in standing.passes for name in one.inputs}
    needed |= {name for name in standing.inputs if standing.has_read(name) and name not in replaced}
    standing.inputs = {name: one for name, one in standing.inputs.items() if name in needed}
