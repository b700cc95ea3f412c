"""The checker passes a sound cluster, and names each promise that is broken in it."""

import pytest
from msgspec.structs import replace
from promises.checker import broken
from promises.facts import Facts, Save, Start, State, Store

from checkpoint_pool.model.options import Keep, Options
from checkpoint_pool.model.series import Checkpoint, Claim, Dossier, Series

STORES = ("store1", "store2")


def files(state):
    return {"a": str(state), "b": str(state)}


def sound():
    """One run saves states 1 and 2. The next resumes from 2 and saves 3. Retention has removed 1."""
    series = Series(
        key="k",
        claim=Claim(token="", job=7, label="7", uid=1, gid=1),
        options=Options(pool="safe", size=1, keep=Keep(2), expire=1),
        created=0,
        size=1,
        home="store1",
        state="ended",
    )
    checkpoints = [
        Checkpoint(series="k", number=n, epoch=1, time=n, volumes=(f"c{n}",), stores=(STORES,), reason="", state="good")
        for n in (2, 3)
    ]
    dossier = Dossier(series=series, revision=1, checkpoints=checkpoints, runs=[], events=[], followers=[])
    return Facts(
        states={n: State("7", n - 1 or None, frozenset("ab")) for n in (1, 2, 3)},
        saves=[Save("7", "k", n, n, 10 * n, run=int(n == 3), keep=2) for n in (1, 2, 3)],
        starts=[Start("7", 0, {}, ["run1"]), Start("7", 25, files(2), ["run2"])],
        stores={name: Store({"k": dossier}, {"c2": files(2), "c3": files(3)}) for name in STORES},
        copies={"safe": 2},
    )


def kinds(facts):
    return {line.partition(":")[0] for line in broken(facts)}


def change_series(facts, stores=STORES, **fields):
    for name in stores:
        dossier = facts.stores[name].dossiers["k"]
        facts.stores[name].dossiers["k"] = replace(dossier, series=replace(dossier.series, **fields))


def change_newest(facts, **fields):
    checkpoints = facts.stores["store1"].dossiers["k"].checkpoints
    checkpoints[-1] = replace(checkpoints[-1], **fields)


def fall_back(facts):
    """The store that had state 2 is lost, and the second run goes on from 1."""
    facts.starts[1].files, facts.states[3].parent, facts.losses = files(1), 1, [24]


def overrule(facts):
    fall_back(facts)
    facts.saves.pop()
    facts.starts.append(Start("7", 40, files(2)))


def confirm_a_fenced_run(facts):
    fall_back(facts)
    facts.saves[1].time, facts.saves[1].copied = 26, True


def leave_a_copied_one_behind(facts):
    fall_back(facts)
    facts.saves[1].copied = True


BREAKS = [
    ("lost", lambda facts: change_newest(facts, deleted=1)),
    ("lost", lambda facts: setattr(facts.saves[0], "pinned", True)),
    ("lost", lambda facts: setattr(facts.saves[0], "keep", 3)),
    ("torn", lambda facts: facts.starts[1].files.update(b="1")),
    ("torn", lambda facts: facts.starts[1].files.pop("b")),
    ("empty", lambda facts: facts.starts[1].files.clear()),
    ("stale", lambda facts: facts.starts[1].files.update(files(1))),
    ("stale", leave_a_copied_one_behind),
    ("foreign", lambda facts: setattr(facts.starts[1], "source", 3)),
    ("overruled", overrule),
    ("reused", lambda facts: setattr(facts.saves[2], "number", 2)),
    ("writers", lambda facts: facts.starts[1].volumes.append("run1")),
    ("writers", confirm_a_fenced_run),
    ("homes", lambda facts: change_series(facts, ["store2"], home="store2")),
    ("follower", lambda facts: change_series(facts, ["store2"], term=-1)),
    ("active", lambda facts: change_series(facts, state="active")),
    ("unfetchable", lambda facts: facts.fetched.update({("k", 2): "it is gone"})),
    ("unchecked", lambda facts: change_newest(facts, state="checking")),
    ("damaged", lambda facts: facts.stores["store2"].volumes["c3"].update(a="?")),
    ("damaged", lambda facts: facts.stores["store2"].volumes.pop("c3")),
    ("uncopied", lambda facts: change_newest(facts, stores=(("store1",),))),
    ("volume", lambda facts: facts.stores["store1"].volumes.update(run1={})),
    ("leftover exports", lambda facts: facts.leftovers.update({"store1 exports": ["run1"]})),
    ("drained", lambda facts: facts.drained.update(n1="Epilog error")),
    ("exposed", lambda facts: facts.exposed.append("the pool does not zero")),
    (
        "tags",
        lambda facts: facts.stores["store1"].tags.update(c2={"sckpt.uid=2", "sckpt.number=2", "sckpt.state=good"}),
    ),
    ("stuck", lambda facts: facts.jobs.update({"7": "PENDING"})),
    ("traceback", lambda facts: facts.tracebacks.append("KeyError")),
]


def test_a_sound_cluster_passes():
    assert broken(sound()) == []


def test_a_checkpoint_with_one_copy_may_be_left_behind_with_its_store():
    fall_back(facts := sound())
    assert broken(facts) == []


@pytest.mark.parametrize(("pinned", "removed"), [(True, True), (True, False), (False, True)])
def test_a_job_falls_back_on_a_pin_only_when_its_owner_has_removed_what_retention_kept(pinned, removed):
    facts = sound()
    facts.starts = [Start("7", 0, {}), Start("7", 40, files(1))]
    facts.saves = [Save("7", "k", n, n, 10 * n, run=0, keep=1) for n in (1, 2, 3)]
    facts.saves[0].pinned, facts.saves[2].forfeited, facts.states[3].removed = pinned, True, removed
    assert ("stale" in kinds(facts)) != (pinned and removed)


def test_a_run_may_be_forgotten_only_with_the_store_that_began_it():
    overrule(facts := sound())
    facts.losses.append(30)
    assert "overruled" in kinds(facts)
    facts.starts[2].term = 1
    assert "overruled" not in kinds(facts)


@pytest.mark.parametrize(("kind", "spoil"), BREAKS, ids=[kind for kind, _ in BREAKS])
def test_each_broken_promise_is_named(kind, spoil):
    spoil(facts := sound())
    assert kind in kinds(facts)
