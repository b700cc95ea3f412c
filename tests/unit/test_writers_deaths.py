"""What a writer's death between files, and the job's own requeue, say about a save."""

import pytest
from unit.writing import (
    EXIT_1,
    EXIT_255,
    KILL,
    TERM,
    TORN,
    Job,
    after_one,
    checkpoint,
    several_files,
)

from checkpoint_pool.model.units import MIB
from checkpoint_pool.rules.blame import Death


@pytest.mark.parametrize("when", ["settled", "request"])
@pytest.mark.parametrize("status", [TERM, KILL, EXIT_1, EXIT_255])
def test_a_job_that_saves_and_requeues_itself_resumes_from_that_save(when, status):
    job = after_one(several_files, when=when)
    job.put("model.bin", 2)
    job.requeue()
    job.put("requeued.txt", "log", mode="append")
    job.die(status)
    assert job.end(status).kind == "checkpoint"


def test_a_requeue_does_not_excuse_a_writer_that_was_dying_already():
    job = after_one(several_files)
    job.put("model.bin", TORN, exiting=True)
    job.requeue()
    job.die(KILL)
    assert job.end(TERM).detail == "model.bin was cut short: its writer was killed"


def test_nor_one_that_was_killed_between_files():
    job = after_one(several_files)
    job.put("model.bin", 2)
    job.die(KILL)
    job.requeue()
    assert job.end(TERM).detail == "a writer died after only part of what was written last time"


@pytest.mark.parametrize("heard_first", [True, False])
@pytest.mark.parametrize(("whole", "kind"), [(True, "checkpoint"), (False, "passed-over")])
def test_nor_one_on_another_node_whenever_that_is_heard(whole, kind, heard_first):
    job = after_one(several_files)
    if whole:
        checkpoint(job, several_files, 2)
    else:
        job.put("model.bin", 2)
    events = [lambda: job.writes.died_elsewhere(Death(job.writes.latest(), [])), job.requeue]
    for event in events if heard_first else reversed(events):
        event()
    assert job.end(TERM).kind == kind


@pytest.mark.parametrize("requeues", [True, False])
def test_a_small_file_that_the_script_writes_later_does_not_complete_a_dead_writers_save(requeues):
    job = after_one(several_files)
    job.put("model.bin", 2)
    job.die(KILL)
    job.wait(6)
    job.put("restarts", 1, size=2, pid=2)
    if requeues:
        job.requeue()
    else:
        job.wait(30)
    assert len(job.snapshots) == 1
    assert job.end(TERM).detail == "a writer died after only part of what was written last time"


def weights_and(*others):
    def write(job, step):
        job.put("model.bin", step, size=100 * MIB)
        for path in others:
            job.put("new", step, size=200)
            job.rename("new", path.format(hash="abcdef"[step]))
        yield

    return write


@pytest.mark.parametrize("size", [2, 8 * MIB])
@pytest.mark.parametrize("pause", [0, 6])
def test_nor_does_a_new_file_stand_in_for_the_one_that_is_missing(pause, size):
    job = after_one(weights_and("state.json"))
    checkpoint(job, weights_and(), 2)
    job.die(KILL)
    job.wait(pause)
    job.put("report", 1, size=size, pid=2)
    job.wait(30)
    assert len(job.snapshots) == 1


def test_but_a_dead_writers_own_files_do_when_their_names_hold_a_hash():
    job = after_one(weights_and("{hash}.json"))
    checkpoint(job, weights_and("{hash}.json"), 2)
    job.die(EXIT_255)
    job.wait(30)
    assert len(job.snapshots) == 2


@pytest.mark.parametrize("killed", [(1, 2), (2, 1)])
@pytest.mark.parametrize("size", [200, 2 * MIB])
def test_and_so_do_those_of_several_ranks_in_whichever_order_they_die(size, killed):
    def ranks(job, step):
        job.put("meta.json", step, size=200)
        for pid in (1, 2):
            job.put(f"{'abc'[step]}{'xyz'[pid]}.data", step, size=size, pid=pid)
        yield

    job = after_one(ranks)
    checkpoint(job, ranks, 2)
    for pid in killed:
        job.die(TERM, pid)
    assert job.end(TERM).kind == "checkpoint"


@pytest.mark.parametrize(("size", "kept"), [(10 * MIB, 5), (2 * MIB, 2), (200, 2)])
def test_a_helper_that_fails_costs_a_job_with_a_small_state_two_minutes_at_most(size, kept):
    job = Job()
    job.put("state.bin", 1, size=size)
    job.put("best.bin", 1, size=50 * MIB)
    job.wait(15)
    job.put("state.bin", 2, size=size)
    job.put("export.bin", 2, size=10 * MIB, pid=2)
    job.die(EXIT_255, pid=2)
    for step in range(3, 8):
        job.wait(35)
        job.put("state.bin", step, size=size)
    job.wait(35)
    assert len(job.snapshots) == 1 + kept


@pytest.mark.parametrize("size", [200, 2 * MIB, 30 * MIB])
def test_a_retry_that_rewrites_only_its_settings_is_not_another_attempt(size):
    job = after_one(weights_and("config.json", "optim.bin"))
    checkpoint(job, weights_and("config.json"), 2)
    job.die(KILL)
    job.wait(20)
    job.put("config.json", 2, size=size, pid=2)
    job.wait(30)
    assert len(job.snapshots) == 1


@pytest.mark.parametrize(("path", "size"), [("model.bin", 1), ("next-stage.bin", 2 * MIB)])
def test_but_another_attempt_takes_its_place_though_it_is_smaller_than_the_last_checkpoint(path, size):
    job = after_one(several_files)
    job.put("model.bin", 2)
    job.die(KILL)
    job.wait(6)
    job.put(path, 3, size=size, pid=2)
    job.wait(30)
    assert len(job.snapshots) == 2


def test_a_requeue_that_is_heard_late_vouches_only_for_what_came_before_it():
    def heard_after(meanwhile):
        job = after_one(several_files)
        job.put("model.bin", 2)
        if meanwhile == "kill":
            job.open("extra.bin", pid=2)
        at = job.now
        job.now += 1
        if meanwhile == "kill":
            job.die(KILL, pid=2)
        if meanwhile == "write":
            job.put("model.bin", 3)
        job.writes.requeued_itself(at, at)
        job.die(EXIT_1)
        return job.end(TERM)

    assert heard_after("nothing").kind == "checkpoint"
    assert heard_after("kill").detail == "extra.bin was cut short: its writer was killed"
    assert heard_after("write").kind == "passed-over"


def test_a_requeue_vouches_for_nothing_that_is_unfinished_or_comes_later():
    job = after_one(several_files)
    job.open("model.bin", pid=2)
    job.requeue()
    job.die(KILL, pid=2)
    assert job.end(KILL).detail == "model.bin was cut short: its writer was killed"
    job.put("model.bin", 3)
    assert job.end(KILL).kind == "passed-over"


@pytest.mark.parametrize("pause", [1, 20])
@pytest.mark.parametrize("names", [["best.pt"], ["export/model_a.pt"], ["model_b.pt"], ["best.pt", "final.pt"]])
def test_a_copy_of_the_model_does_not_complete_a_save_whose_writer_was_killed(names, pause):
    job = Job()
    job.put("optimizer.pt", 1, size=400 * MIB)
    job.put("model_a.pt", 1, size=100 * MIB)
    job.wait(15)
    job.put("optimizer.pt", 2, size=400 * MIB)
    job.die(KILL)
    job.wait(pause)
    for name in names:
        job.put(name, "copy", size=100 * MIB, pid=2)
    job.wait(30)
    assert len(job.snapshots) == 1


@pytest.mark.parametrize("pause", [1, 20])
@pytest.mark.parametrize(("unwritten", "size"), [("state.json", 100), ("head.pt", 40 * MIB)])
def test_late_files_with_a_hash_make_up_only_for_their_namesakes(unwritten, size, pause):
    job = Job()
    job.put("samples/3fa9c07e.png", 1, size=50_000, pid=2)
    job.put("model.pt", 1, size=400 * MIB)
    job.put(unwritten, 1, size=size)
    job.wait(15)
    job.put("model.pt", 2, size=400 * MIB)
    job.die(KILL)
    job.wait(pause)
    for digest in ("b81d44f2", "ecafbd1a"):
        job.put(f"samples/{digest}.png", 2, size=50_000, pid=2)
    job.wait(30)
    assert len(job.snapshots) == 1


@pytest.mark.parametrize("late", [[], ["notes.txt"], ["a4.pt"]])
def test_more_files_of_one_kind_do_not_make_up_for_another(late):
    job = Job()
    for name in ("a1.pt", "b1.pt"):
        job.put(name, 1, size=100 * MIB)
    job.wait(15)
    for name in ("a2.pt", "a3.pt"):
        job.put(name, 2, size=100 * MIB)
    job.die(KILL)
    job.wait(1)
    for name in late:
        job.put(name, 2, size=100, pid=2)
    job.wait(30)
    assert len(job.snapshots) == 1


def test_a_save_whose_hashes_are_of_one_kind_is_kept_after_a_helpers_failure():
    job = Job()
    for turn, hashes in enumerate([("3fa9", "b81d"), ("7fa2", "1fa5")]):
        job.put("config.json", turn, size=100)
        job.put("plot.png", turn, size=100, pid=2 + turn)
        job.die(EXIT_255, pid=2 + turn)
        job.wait(0.2)
        for digest in hashes:
            job.put(f"shard-{digest}.pt", turn, size=100 * MIB)
        job.wait(15)
    assert len(job.snapshots) == 2


@pytest.mark.parametrize(("size", "growth"), [(100 * MIB, 0), (100 * MIB, 50 * MIB), (5000, 0)])
@pytest.mark.parametrize("name", ["model-{}.bin", "model.{}", "model_lr0.01_{}", "{}/weights", "state{}.bin"])
def test_saves_with_a_hash_in_their_name_are_kept_though_a_helper_fails_each_time(name, size, growth):
    job = Job()
    hashes = ["3fa9c07e", "b81d44f2", "90417725", "ecafbd1a", "0c5e6b7d"]
    for turn, digest in enumerate(hashes):
        job.put("eval.txt", turn, size=100, pid=2)
        if turn:
            job.die(EXIT_255, pid=2)
            job.wait(0.2)
        job.put(name.format(digest), turn, size=size + turn * growth)
        job.wait(600)
    assert len(job.snapshots) == len(hashes)
