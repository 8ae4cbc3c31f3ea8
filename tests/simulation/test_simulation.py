"""A few seeds of the simulation, and proof that it notices when a rule of the protocol is taken out."""

from collections import Counter
from dataclasses import replace

import pytest

from flink_memory.memory.txn import commit, transaction
from flink_memory.memory.txn.journal import Journal
from flink_memory.memory.txn.transaction import Transaction
from flink_memory.runtime.committer import Committer
from flink_memory.runtime.runs import run, runner
from flink_memory.stores.embedded import EmbeddedQdrant
from flink_memory.stores.filters import Ids
from tests.simulation.__main__ import simulating


def test_faults_leave_what_one_plain_pass_leaves():
    with simulating() as check:
        happened = sum(map(check, range(12)), Counter())
    assert len(happened) == 18, "a kind of fault never happened"


async def nothing(*arguments):
    pass


async def commit_all(self, through, checkpoint, *, durable, commit=Committer.commit):
    await commit(self, self._journal.last, checkpoint, durable=durable)


async def overwrite(self, points, write=EmbeddedQdrant.write):
    plain = [point for point in points if point.scope != "bookkeeping"]
    await self.remove(Ids({point.id for point in plain}))
    await write(self, points)


async def leave_no_tombstones(self, points, write=EmbeddedQdrant.write):
    await write(self, [replace(point) for point in points])
    await self.remove(Ids({point.id for point in points if not point.body}))


#: Each rule, and the replacement that takes it out.
RULES = {
    "only a completed checkpoint's changes are committed": (Committer, "commit", commit_all),
    "a restore applies the journal again": (Committer, "recover", nothing),
    "runs read the journal over the store": (Journal, "of", lambda self, owner: None),
    "the store accepts only a higher version": (EmbeddedQdrant, "write", overwrite),
    "an erasure leaves a tombstone": (EmbeddedQdrant, "write", leave_no_tombstones),
    "a commit drops what a raised generation has erased": (commit, "_erased", lambda headers, changes: []),
    "a client's edit overtakes the journal": (Transaction, "_drop_overtaken_changes", nothing),
    "a forgotten key's state is dropped": (run.Run, "begin", nothing),
    "a record from before a forget leaves no memory": (run.Run, "_is_cut_off", nothing),
    "a model's outage is waited out": (runner, "is_outage", lambda error: False),
    "old tombstones are removed": (transaction.tombstones, "made_before", lambda moment: Ids(())),
    "a record's time expires nothing past the wall clock": (
        runner.retention,
        "expire",
        lambda run, request, options, expire=runner.retention.expire: expire(
            run, replace(request, arrival=2**50, watermark=2**50), options
        ),
    ),
}
#: Where the search starts, for a rule that the first seeds do not need.
FIRST_SEEDS = {"a client's edit overtakes the journal": 120}


@pytest.mark.parametrize("rule", RULES)
def test_the_simulation_fails_without_the_rule(rule, monkeypatch):
    monkeypatch.setattr(*RULES[rule])
    with simulating() as check, pytest.raises(AssertionError):
        for seed in (FIRST_SEEDS.get(rule, 0) + n for n in range(100)):
            check(seed)
