"""Gives each broken promise as `kind: what`."""

from collections import Counter
from itertools import combinations

from checkpoint_pool.rules.leaks import unowned


def broken(facts):
    return [*of_history(facts), *_losses(facts), *_records(facts), *_tags(facts), *_leaks(facts), *_others(facts)]


def of_history(facts):
    """What no waiting can mend."""
    return [*(f"traceback: {each}" for each in facts.tracebacks), *_resumes(facts), *_numbers(facts), *_writers(facts)]


def state_of(facts, files):
    """None unless the files are all of one state, and all of it."""
    for number, state in facts.states.items():
        if files == dict.fromkeys(state.names, str(number)):
            return number
    return None


def _descends(facts, state, ancestor):
    while state is not None and state != ancestor:
        state = facts.states[state].parent
    return state is not None


def _was_cut_off(facts, save, until):
    """Only a checkpoint with one copy may be left behind, and only with a store."""
    return not save.copied and any(save.time - 1 <= each <= until for each in facts.losses)


def _was_lost_with_its_store(facts, run, later):
    """The store that took over may never have heard of it. What that run had copied must survive all the same."""
    return later.term > run.term and any(run.time <= each <= later.time for each in facts.losses)


def _removed(facts, line):
    return [number for number, each in facts.states.items() if each.line == line and each.removed]


def _made_way(facts, save):
    """Retention may have removed it for newer ones, which their owner then removed."""
    return sum(each > save.state for each in _removed(facts, save.line)) >= save.keep


def _resumes(facts):
    for index, start in enumerate(facts.starts):
        what = f"{start.line} at {start.time:.1f}"
        state = state_of(facts, start.files)
        saves = [each for each in facts.saves if each.line == start.line and each.time < start.time]
        saves = [each for each in saves if not each.forfeited]
        earlier = [each for each in facts.starts[:index] if each.line == start.line]
        if not start.files:
            if any(not _made_way(facts, each) for each in saves) or (start.source and not _removed(facts, start.line)):
                yield f"empty: {what} started with nothing"
            continue
        if state is None:
            yield f"torn: {what} found {start.files}"
            continue
        if start.source and not _descends(facts, state, start.source):
            yield f"foreign: {what} found state {state}, which does not come from {start.source}"
        for save in saves:
            afresh = any(not each.files and each.time > save.time for each in earlier)
            pin = any(each.pinned and each.state < save.state and _descends(facts, state, each.state) for each in saves)
            if _made_way(facts, save) and (afresh or (pin and not save.pinned)):
                continue
            if not _descends(facts, state, save.state) and not _was_cut_off(facts, save, start.time):
                yield f"stale: {what} found state {state}, though {save.state} was saved as @{save.number}"
        for other in earlier:
            # That run began without this state, though its writer had started before.
            base = state_of(facts, other.files)
            writers = [each.run for each in facts.saves if each.state == state]
            older = any(run < facts.starts.index(other) for run in writers)
            if older and not _descends(facts, base, state) and not _was_lost_with_its_store(facts, other, start):
                yield f"overruled: {what} found state {state}, which the run at {other.time:.1f} had left behind"


def _numbers(facts):
    for one, other in combinations(facts.saves, 2):
        same = (one.series, one.number) == (other.series, other.number)
        if same and one.state != other.state and not (one.forfeited and facts.losses):
            earlier = min(one, other, key=lambda each: each.run)
            if not _was_cut_off(facts, earlier, float("inf")):
                yield f"reused: {one.line}@{one.number} was given to states {one.state} and {other.state}"


def _writers(facts):
    for volume, runs in Counter(name for start in facts.starts for name in set(start.volumes)).items():
        if runs > 1:
            yield f"writers: {runs} runs could write to {volume}"
    for save in facts.saves:
        later = [each for each in facts.starts[save.run + 1 :] if each.line == save.line and each.time < save.time]
        if save.copied and any(not _descends(facts, state_of(facts, each.files), save.state) for each in later):
            yield f"writers: {save.line}@{save.number} was called safe after another run had begun without it"


def _homes(facts):
    return [
        each for name, store in facts.stores.items() for each in store.dossiers.values() if each.series.home == name
    ]


def _contents(facts, checkpoint):
    """What a reader gets from the first copy of each rank, and from the last."""
    for side in (0, -1):
        files = {}
        for volume, stores in zip(checkpoint.volumes, checkpoint.stores, strict=True):
            found = facts.stores[stores[side]].volumes.get(volume) if stores else None
            files |= {"": "unreadable"} if found is None else found
        yield files


def checkpoints(facts):
    """Each that is not deleted, with its series and the state that it holds."""
    for dossier in _homes(facts):
        for each in (each for each in dossier.checkpoints if not each.deleted):
            yield dossier.series, each, state_of(facts, next(_contents(facts, each)))


def _losses(facts):
    homes = {each.series.key: each for each in _homes(facts)}
    for save in (each for each in facts.saves if not each.forfeited):
        dossier = homes.get(save.series)
        present = [each for each in dossier.checkpoints if not each.deleted] if dossier else []
        if any(state_of(facts, files) == save.state for each in present for files in _contents(facts, each)):
            continue
        newer = [each for each in dossier.checkpoints if each.number > save.number] if dossier else []
        forfeits = sum(each.forfeited and each.line == save.line for each in facts.states.values())
        counted = [each for each in newer if each.state == "good" or each.reason == "save" or each.overtaken]
        kept = sum(not each.deleted for each in counted) + forfeits
        if not dossier or save.pinned or kept < save.keep:
            yield f"lost: {save.line}@{save.number}, state {save.state}" + ", which is pinned" * save.pinned


def _records(facts):
    homes = _homes(facts)
    open_stores = sum(not each.draining for each in facts.stores.values())
    for key, count in Counter(each.series.key for each in homes).items():
        if count > 1:
            yield f"homes: {count} stores keep {key}"
    for name, store in facts.stores.items():
        for key, dossier in store.dossiers.items():
            at_home = facts.stores[dossier.series.home].dossiers.get(key)
            if at_home is None or at_home.version != dossier.version:
                yield f"follower: {name} has {key} at {dossier.version}, and its home at {at_home and at_home.version}"
    for dossier in homes:
        series = dossier.series
        if series.state == "active":
            yield f"active: {series.title} ({series.key}) has not ended"
        for each in (each for each in dossier.checkpoints if not each.deleted):
            fetched = facts.fetched.get((series.key, each.number))
            if fetched is not None and fetched not in _contents(facts, each):
                yield f"unfetchable: {each.ref(series)} gave {fetched}"
            if each.state == "checking":
                yield f"unchecked: {each.ref(series)}"
            if each.state == "good" and not all(state_of(facts, files) for files in _contents(facts, each)):
                yield f"damaged: {each.ref(series)} is called good, and holds {list(_contents(facts, each))}"
            if each.state == "good" and min(map(len, each.stores)) < min(facts.copies[series.pool], open_stores):
                yield f"uncopied: {each.ref(series)} is on {each.stores}"


def _tags(facts):
    for dossier in _homes(facts):
        for each in dossier.checkpoints:
            state = "good" if each.state == "checking" else each.state
            wanted = {f"sckpt.uid={dossier.series.claim.uid}", f"sckpt.number={each.number}", f"sckpt.state={state}"}
            for name, store in facts.stores.items():
                for tags in (store.tags[volume] for volume in each.held_by(name) & store.tags.keys()):
                    if not wanted <= tags or each.pinned != ("sckpt.pinned=1" in tags):
                        yield f"tags: on {name}, {each.ref(dossier.series)} is {state} and has {sorted(tags)}"


def _others(facts):
    yield from (f"drained: {node} for {reason}" for node, reason in facts.drained.items())
    yield from (f"exposed: {each}" for each in facts.exposed)


def _leaks(facts):
    named = [each for dossier in _homes(facts) for each in dossier.checkpoints]
    for name, store in facts.stores.items():
        for _, volume in unowned({"volume": store.volumes}, {v for each in named for v in each.held_by(name)}):
            yield f"volume: {name} has {volume}, which no checkpoint names"
    for place, things in facts.leftovers.items():
        if things:
            yield f"leftover {place.partition(' ')[2]}: {place} {things}"
    for label, state in facts.jobs.items():
        yield f"stuck: job {label} is {state}"
