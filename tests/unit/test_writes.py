"""The design's table "Which state a job resumes from", played against the rules for writes."""

import itertools
import signal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from unit.writing import (
    EXIT_1,
    EXIT_255,
    INT,
    KILL,
    STOPS,
    TORN,
    WRITERS,
    Job,
    after_one,
    checkpoint,
    in_place,
    old_one_moved_aside,
    renamed_into_place,
    several_files,
    several_renamed,
    through_mmap,
)

from checkpoint_pool.config import Application
from checkpoint_pool.model.files import File
from checkpoint_pool.model.series import Files
from checkpoint_pool.model.units import MIB
from checkpoint_pool.rules.applications import Knowledge
from checkpoint_pool.rules.burst import Burst, kind_of
from checkpoint_pool.rules.globs import Globs

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=50)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_finished_write_is_one_snapshot_within_15_seconds(writer):
    job = Job()
    for step in (1, 2, 3):
        checkpoint(job, writer, step, pause=2)
        job.wait(14)
    job.wait(60)
    assert [set(each.values()) for each in job.snapshots] == [{1}, {2}, {3}]


@pytest.mark.parametrize("reported_first", [False, True])
@pytest.mark.parametrize(("writer", "stop"), STOPS)
def test_a_writer_killed_halfway_leaves_the_checkpoint_before(writer, stop, reported_first):
    job = after_one(writer)
    job.put("model.bin", 1)
    job.save()
    checkpoint(job, writer, 1)
    job.wait(11)
    taken = len(job.snapshots)
    assert len(list(itertools.islice(writer(job, 2), stop))) == stop
    job.die(KILL, reported_first=reported_first)
    job.wait(30)
    assert len(job.snapshots) == taken
    assert job.end(KILL).kind == "passed-over"


@pytest.mark.parametrize("writer", [in_place, renamed_into_place, through_mmap, old_one_moved_aside])
def test_a_write_that_stalls_is_not_taken(writer):
    job = after_one(writer)
    checkpoint(job, writer, 2, pause=30)
    job.wait(15)
    assert job.history("model.bin") == [1, 2]


def test_a_pause_between_files_is_waited_out_once_the_checkpoint_is_known():
    job = after_one(several_renamed)
    checkpoint(job, several_renamed, 2, pause=8)
    job.wait(6)
    assert [set(each.values()) for each in job.snapshots] == [{1}, {2}]


def test_a_side_file_between_checkpoints_does_not_make_their_shape_forgotten():
    job = after_one(several_renamed)
    job.put("status.txt", "fine", size=10)
    job.wait(6)
    next(several_renamed(job, 2))
    job.put("status.txt", "fine", size=10)
    assert job.end(KILL).kind == "passed-over"


def test_the_shape_of_an_earlier_run_counts():
    job = Job(shape={"shard-#.bin": Files(4, 8 * MIB)})
    job.put("shard-0.bin", 2)
    job.put("notes.txt", 2)
    assert job.end(KILL).detail == "the job ended after writing only part of what it wrote last time"


def test_names_with_a_hash_are_not_taken_for_half_a_checkpoint():
    job = Job(shape={"index": Files(1, 10), "abc.bin": Files(1, MIB)})
    job.put("def.bin", 2)
    job.put("index", 2)
    assert job.end(KILL).kind == "checkpoint"


def test_checkpoints_that_are_smaller_than_the_first_and_frequent_are_still_taken():
    job = Job()
    job.put("config.json", 0)
    for step in range(1, 8):
        checkpoint(job, in_place, step)
        job.wait(7)
    assert job.history("model.bin") == [1, 3, 4, 5, 6, 7]


@seeded
@given(
    st.sampled_from(list(WRITERS)),
    st.lists(st.tuples(st.floats(0, 4), st.integers(0, 5), st.booleans()), max_size=4),
    st.booleans(),
)
def test_whatever_is_killed_no_snapshot_is_torn_and_the_last_write_is_kept(writer, attempts, logging):
    job = after_one(writer)
    log = (lambda: job.put("train.txt", "log", 80, pid=9999, mode="append")) if logging else None
    for step, (pause, stop, reported_first) in enumerate([*attempts, (0, 0, False)], 2):
        for stops, _ in enumerate(writer(job, step), 1):
            job.wait(pause, log)
            if stops == stop:
                job.die(KILL, reported_first=reported_first)
                break
        job.wait(15, log)
    contents = [set(each.values()) - {"log"} for each in job.snapshots]
    assert all(len(each) == 1 and each != {TORN} for each in contents)
    assert contents[-1] == {step}


# Doubtful and cut writes


@pytest.mark.parametrize(
    ("status", "after", "kind"),
    [
        (EXIT_1, 0.5, "passed-over"),
        (INT, 0.5, "passed-over"),
        (signal.SIGABRT, 0.5, "passed-over"),
        (EXIT_1, 3.5, "checkpoint"),
        (EXIT_255, 0.5, "checkpoint"),
        (KILL, 0.5, "checkpoint"),
    ],
)
def test_a_failure_right_after_a_close_casts_doubt(status, after, kind):
    job = after_one()
    checkpoint(job, in_place, 2)
    job.wait(after)
    job.die(status)
    verdict = job.end(status)
    assert verdict.kind == kind
    assert ("model.bin is doubtful" in verdict.detail) == (kind == "passed-over")


def test_a_failure_after_a_rename_casts_none():
    job = after_one(renamed_into_place)
    checkpoint(job, renamed_into_place, 2)
    job.die(EXIT_1)
    assert job.end(EXIT_1).kind == "checkpoint"


def test_the_death_of_another_process_casts_none():
    job = Job()
    job.put("model.bin", 1, exiting=True)
    job.die(KILL, pid=2)
    assert job.end(0).kind == "checkpoint"


def test_a_process_id_that_is_used_again_has_no_past():
    job = Job()
    job.die(KILL, pid=7)
    job.wait(10)
    job.put("model.bin", 1, pid=7, exiting=True)
    job.wait(6)
    assert job.history("model.bin") == [1]


def cut(job, path):
    job.open(path, pid=2)
    job.write(path)
    job.die(KILL, pid=2)
    job.wait(15)


def test_a_cut_file_stays_cut_when_the_script_renames_it():
    job = after_one()
    cut(job, "model.tmp")
    job.rename("model.tmp", "model.bin")
    job.wait(15)
    assert job.obstacle == "model.bin was cut short: its writer was killed"
    assert job.writes.troubled
    assert job.history("model.bin") == [1]


@pytest.mark.parametrize(
    ("earlier", "cut_file", "later", "lapses"),
    [
        (["model.bin"], "model.bin", ["model.bin"], True),
        (["step-1.bin"], "step-2.bin", ["step-3.bin"], True),
        (["model.bin"], "tmpxyz", ["model.bin"], True),
        ([], "tmpxyz", ["model.bin"], True),
        (["plot.png"], "plot.png", ["model.bin"], True),
        (["model.bin"], "model.bin", ["status.txt"], False),
        (["model.bin", "optimizer.bin"], "model.bin", ["optimizer.bin"], False),
        (["shard-0.bin", "shard-1.bin"], "shard-1.bin", ["shard-0.bin"], False),
        ([], "model.pt", ["status.txt"], False),
    ],
)
def test_when_a_cut_write_lapses(earlier, cut_file, later, lapses):
    job = Job()
    for burst in (earlier, ["status.txt"]):
        for path in burst:
            job.put(path, 1)
        job.wait(11)
    job.snapshots.clear()
    cut(job, cut_file)
    for path in later:
        job.put(path, 3, size=10 if path == "status.txt" else 2 * MIB)
    job.wait(15)
    assert len(job.snapshots) == lapses
    assert job.writes.troubled != lapses


def test_a_cut_write_lapses_when_its_file_is_removed():
    job = after_one()
    cut(job, "model.tmp")
    job.remove("model.tmp")
    assert job.end(0).kind == "minor"


# Logs


def test_an_appended_log_neither_blocks_nor_causes_snapshots():
    job = Job()
    job.open("held.txt", "append", pid=2)

    def log():
        job.write("held.txt", 80)
        job.put("reopened.txt", "log", 80, mode="append")

    for step in (1, 2):
        job.wait(20, log)
        checkpoint(job, in_place, step)
        job.wait(20, log)
    assert job.history("model.bin") == [1, 2]
    assert job.writes.anything
    assert job.end(KILL).detail == "it differs from the state before only in logs and deletions"
    assert job.end(0).kind == "minor"


def test_a_log_that_is_opened_anew_without_appending_is_a_file_again():
    job = Job()
    job.put("data", 1, mode="append")
    job.put("data", 2)
    job.wait(6)
    assert job.history("data") == [2]


def with_trajectory(path="frames.dcd", steps=(1, 2, 3), **options):
    job = Job(**options)
    job.open(path, pid=2)
    for step in steps:
        checkpoint(job, renamed_into_place, step)
        job.wait(15, lambda: job.write(path))
    return job


def test_a_trajectory_is_known_from_the_second_checkpoint_on():
    job = with_trajectory()
    job.wait(30, lambda: job.write("frames.dcd"))
    assert job.history("model.bin") == [2, 3]


def test_a_trajectory_may_update_its_header():
    job = with_trajectory()
    job.write("frames.dcd", 0)
    job.wait(0.2)
    checkpoint(job, renamed_into_place, 4)
    job.wait(15, lambda: job.write("frames.dcd"))
    assert job.history("model.bin") == [2, 3, 4]


def test_a_held_log_is_known_beside_checkpoints_that_come_quickly():
    job = Job()
    job.open("out.txt", pid=2)
    for step in range(8):
        job.put("last.ckpt", step)
        job.wait(2, lambda: job.write("out.txt", 80))
    assert job.history("last.ckpt")[-3:] == [5, 6, 7]


def test_a_killed_trajectory_does_not_spoil_the_last_save():
    job = with_trajectory()
    checkpoint(job, renamed_into_place, 4)
    job.write("frames.dcd")
    job.die(KILL, pid=2)
    verdict = job.end(KILL)
    assert (verdict.kind, verdict.shape) == ("checkpoint", {"model.bin": Files(1, 2 * MIB)})


def test_a_trajectory_that_is_closed_gets_a_snapshot():
    job = with_trajectory()
    job.write("frames.dcd", content="whole")
    job.close("frames.dcd")
    job.wait(30)
    assert job.history("frames.dcd") == [TORN, TORN, "whole"]


@pytest.mark.parametrize("growth", [0, -1])
def test_a_held_file_that_does_more_than_grow_is_no_log(growth):
    job = with_trajectory()
    job.write("frames.dcd", growth)
    job.wait(15)
    assert job.history("model.bin") == [2, 3]
    assert job.obstacle == "frames.dcd is still open for writing"


@pytest.mark.parametrize(("path", "shape"), [("huge.pt", {}), ("huge.bin", {"huge.bin": Files(1, 50 * MIB)})])
def test_a_slow_checkpoint_file_is_no_trajectory(path, shape):
    assert with_trajectory(path, shape=shape).snapshots == []


def test_a_slow_shard_is_no_trajectory():
    job = Job()
    job.open("rank-9.bin", pid=9)
    for rank in range(4):
        job.put(f"rank-{rank}.bin", 1)
        job.wait(12, lambda: job.write("rank-9.bin"))
    assert job.snapshots == []


@pytest.mark.parametrize("path", ["wandb/run-1/summary.json", "runs/events.out.tfevents.1.n1", "train.log", "mine/x"])
def test_ignored_files_neither_block_nor_cause_snapshots(path):
    job = Job(knowledge=Knowledge({}, ["mine"]))
    checkpoint(job, in_place, 1)
    job.wait(30, lambda: job.put(path, "side"))
    cut(job, path)
    assert job.history("model.bin") == [1]
    assert not job.writes.troubled


def test_a_side_file_that_never_rests_only_delays_the_checkpoint():
    job = Job()
    checkpoint(job, in_place, 1)
    job.wait(9, lambda: job.put("progress.json", "side"))
    assert (job.snapshots, job.writes.busiest()) == ([], "progress.json")
    job.wait(5, lambda: job.put("progress.json", "side"))
    assert job.history("model.bin") == [1]


@pytest.mark.parametrize("writer", [in_place, renamed_into_place, through_mmap])
def test_a_job_that_checkpoints_every_second_gets_whole_snapshots_that_thin_out(writer):
    job = Job()
    for step in range(600):
        checkpoint(job, writer, step)
        job.put("step", step)
        job.wait(1)
    steps = job.history("step")
    assert job.history("model.bin") == steps
    assert steps[0] <= 12
    assert 59 <= steps[-1] - steps[-2] <= 61


def test_files_that_take_turns_are_never_taken_for_checkpoints():
    job = Job()
    for step in range(60):
        for name in ("shard-1", "shard-2"):
            job.put(name, step)
            job.wait(1)
    assert job.snapshots == []


def test_deletions_and_unchanged_files_cause_no_snapshot():
    job = after_one(several_renamed)
    job.remove("optimizer.bin")
    job.mkdir("next")
    job.open("model.bin", truncate=False)
    job.close("model.bin")
    job.wait(30)
    assert len(job.snapshots) == 1


def test_files_in_a_removed_directory_leave_the_burst():
    job = after_one()
    job.put("scratch/deep/a", 0)
    job.remove("scratch")
    assert job.writes.shape() == {}


# Known applications. As above, each yields only while its checkpoint is unfinished.


def put_all(job, step, *paths):
    for path in paths:
        yield
        job.put(path, step)


def hugging_face(job, step):
    job.mkdir(f"checkpoint-{step}")
    for name in ("config.json", "model.safetensors", "training_args.bin"):
        job.put(f"checkpoint-{step}/{name}", step)
    names = ("optimizer.pt", "scheduler.pt", "rng_state.pth", "trainer_state.json")
    yield from put_all(job, step, *(f"checkpoint-{step}/{name}" for name in names))
    job.remove(f"checkpoint-{step - 2}")


def hugging_face_staged(job, step):
    job.mkdir(f"tmp-checkpoint-{step}")
    names = ("model.safetensors", "training_args.bin", "trainer_state.json")
    yield from put_all(job, step, *(f"tmp-checkpoint-{step}/{name}" for name in names))
    yield
    job.rename(f"tmp-checkpoint-{step}", f"checkpoint-{step}")


def hugging_face_on_a_signal(job, step):
    job.put(f"checkpoint-{step}/checkpoint-is-incomplete.txt", step, size=10)
    yield from put_all(job, step, f"checkpoint-{step}/model.safetensors", f"checkpoint-{step}/trainer_state.json")
    yield
    job.remove(f"checkpoint-{step}/checkpoint-is-incomplete.txt")


def lightning(job, step):
    path = f"lightning_logs/version_0/checkpoints/epoch={step}-step={step}0.ckpt"
    job.open(path)
    job.write(path)
    yield
    job.write(path, content=step)
    job.close(path)
    job.put("lightning_logs/version_0/metrics.csv", step)
    job.remove(path.replace(f"={step}", f"={step - 1}"))


def torch_distributed(job, step):
    yield from put_all(job, step, f"{step}/__0_0.distcp", f"{step}/__1_0.distcp", f"{step}/.metadata.tmp")
    yield
    job.rename(f"{step}/.metadata.tmp", f"{step}/.metadata")


def deepspeed(job, step):
    names = ("mp_rank_00_model_states.pt", "zero_pp_rank_0_mp_rank_00_optim_states.pt")
    yield from put_all(job, step, *(f"global_step{step}/{name}" for name in names), "zero_to_fp32.py", "latest")


def megatron(job, step):
    shards = (f"iter_{step:07}/mp_rank_0{rank}/model_optim_rng.pt" for rank in (0, 1))
    yield from put_all(job, step, *shards, "latest_checkpointed_iteration.txt")


def orbax(job, step):
    draft = f"{step}.orbax-checkpoint-tmp-{step}"
    job.mkdir(draft)
    yield from put_all(job, step, f"{draft}/state/d/0", f"{draft}/_CHECKPOINT_METADATA")
    yield
    job.rename(draft, str(step))


def gromacs(job, step, copies=True):
    for output in ("md.log", "ener.edr", "traj_comp.xtc"):
        job.open(output, pid=2, truncate=False)
        job.write(output, 100, step)
    draft = f"state_step{step}.cpt"
    job.open(draft)
    job.write(draft)
    yield
    job.write(draft, content=step)
    job.close(draft)
    if "state.cpt" in job.inodes and copies:
        job.put("state_prev.cpt", step - 1)
    elif "state.cpt" in job.inodes:
        job.rename("state.cpt", "state_prev.cpt")
    job.rename(draft, "state.cpt")


def gromacs_renaming(job, step):
    return gromacs(job, step, copies=False)


def gromacs_numbering(job, step):
    yield from put_all(job, step, f"state_step{step}.cpt")


APPLICATIONS = {
    hugging_face: 1,
    hugging_face_staged: 1,
    hugging_face_on_a_signal: 1,
    lightning: 1,
    torch_distributed: 1,
    deepspeed: 1,
    megatron: 1,
    orbax: 5,
    gromacs: 1,
    gromacs_renaming: 1,
    gromacs_numbering: 1,
}


@pytest.mark.parametrize(("application", "seconds"), APPLICATIONS.items())
def test_a_known_application_is_taken_when_complete_however_it_pauses(application, seconds):
    job = Job()
    for step in (1, 2, 3):
        checkpoint(job, application, step, pause=12)
        assert len(job.snapshots) == step - 1
        job.wait(seconds + 0.3)
        assert len(job.snapshots) == step
        assert TORN not in job.snapshots[-1].values()


@pytest.mark.parametrize("application", APPLICATIONS)
def test_even_the_first_checkpoint_of_a_known_application_is_not_taken_halfway(application):
    stops = len(list(application(Job(), 1)))
    for stop in range(1, stops + 1):
        job = Job()
        list(itertools.islice(application(job, 1), stop))
        job.die(KILL)
        assert job.end(KILL).kind == "passed-over"


def test_hugging_face_rotation_keeps_the_newest_two():
    job = Job()
    for step in (1, 2, 3):
        checkpoint(job, hugging_face, step)
        job.wait(2)
    assert {path.split("/")[0] for path in job.snapshots[-1]} == {"checkpoint-2", "checkpoint-3"}


def test_a_model_saved_beside_hugging_face_checkpoints_needs_no_trainer_state():
    job = after_one(hugging_face)
    job.put("checkpoint-best/training_args.bin", 2)
    assert job.end(0).kind == "checkpoint"


def test_gromacs_killed_between_its_two_renames_has_no_state_file():
    job = after_one(gromacs)
    job.put("state_step2.cpt", 2)
    job.rename("state.cpt", "state_prev.cpt")
    assert job.end(KILL).detail == "state.cpt was moved aside, and nothing has taken its place"


def test_an_abandoned_orbax_attempt_does_not_block_the_next():
    job = Job()
    list(itertools.islice(orbax(job, 1), 2))
    job.wait(15)
    checkpoint(job, orbax, 2)
    job.wait(6)
    assert job.history("2/state/d/0") == [2]


def test_several_ckpt_files_are_not_taken_for_lightning():
    job = Job()
    job.put("model.ckpt", 1)
    job.wait(3)
    job.put("optimizer.ckpt", 1)
    job.wait(6)
    assert job.snapshots == [{"model.ckpt": 1, "optimizer.ckpt": 1}]


def test_a_site_adds_and_replaces_applications():
    site = {"ours": Application(complete=("index",), parts=("*.part",)), "deepspeed": Application()}
    job = Job(knowledge=Knowledge(site))
    job.put("a.part", 1)
    job.wait(20)
    assert job.obstacle == "index has not been written yet"
    job.put("index", 1)
    job.put("mp_rank_00_model_states.pt", 1)
    job.wait(6)
    assert len(job.snapshots) == 1


# Markers, requests and signals


def test_a_marker_is_taken_at_once_and_nothing_else_is():
    job = Job("marker", "*.done")
    for step in (1, 2):
        checkpoint(job, several_files, step, pause=12)
        job.wait(12)
        job.put("step.done", step, size=0)
        job.wait(0.2)
    job.put("model.bin", 3)
    assert [set(each.values()) for each in job.snapshots] == [{1}, {2}]
    assert job.end(0).detail == "no marker was written after model.bin"


@pytest.mark.parametrize("marker", ["DONE", "step-*/DONE", "step-*"])
def test_a_marker_may_be_renamed_into_place_with_its_directory(marker):
    job = Job("marker", marker)
    job.mkdir("draft")
    job.put("draft/model.bin", 1)
    job.put("draft/DONE", 1)
    job.rename("draft", "step-1")
    job.wait(0.2)
    assert job.history("step-1/model.bin") == [1]


def test_a_marker_may_be_appended_to_or_look_like_a_log():
    job = Job("marker", "saved.log")
    for step in (1, 2):
        checkpoint(job, in_place, step)
        job.put("saved.log", step, mode="append")
        job.wait(0.2)
    assert job.history("model.bin") == [1, 2]


def test_an_unfinished_marker_is_none():
    job = Job("marker", "DONE")
    job.open("DONE")
    job.write("DONE")
    job.wait(5)
    assert job.obstacle == "the marker DONE is unfinished"
    job.die(KILL)
    assert job.end(KILL).detail == "the marker DONE is unfinished"


def test_a_cut_marker_does_not_block_the_next():
    job = Job("marker", "*.done")
    cut(job, "1.done")
    job.put("2.done", 2)
    job.wait(0.2)
    assert job.history("2.done") == [2]


def test_a_write_through_mmap_after_the_marker_is_noticed():
    job = Job("marker", "DONE")
    job.open("model.bin", "mmap")
    job.write("model.bin", content=1)
    job.put("DONE", 1)
    job.wait(0.2)
    job.write("model.bin", 0, content=2)
    job.put("DONE", 2)
    job.write("model.bin", 0)
    job.wait(5)
    assert job.history("model.bin") == [1]


def test_a_marker_outweighs_a_failure():
    job = Job("marker", "DONE")
    job.put("model.bin", 1)
    job.put("DONE", 1)
    job.die(EXIT_1)
    assert job.end(EXIT_1).kind == "checkpoint"


def test_on_request_only_saves_and_answers_to_the_signal_count():
    job = after_one(when="request")
    assert job.snapshots == []
    assert job.end(0).detail == "it was written after the last save"
    job.asked = True
    checkpoint(job, in_place, 2, pause=20)
    job.wait(6)
    assert job.history("model.bin") == [2]


def test_a_snapshot_that_fails_is_taken_again():
    job = Job()
    checkpoint(job, in_place, 1)
    undo = job.save()
    job.put("extra", 1, size=5)
    undo()
    assert job.writes.shape() == {"model.bin": Files(1, 2 * MIB), "extra": Files(1, 5)}
    job.wait(6)
    assert len(job.snapshots) == 2


@seeded
@given(
    st.lists(
        st.tuples(st.binary(min_size=1, max_size=1), st.sampled_from(["a1", "a2", "d/a.pt", "d/e/b.pt", None])),
        max_size=30,
    )
)
def test_the_tallies_of_a_burst_equal_a_recount(changes):
    globs, files = Globs(["*.pt"]), {}
    burst = Burst([globs])
    for ctime, (id_, path) in enumerate(changes, 1):
        id_ = bytes([id_[0] % 4])
        files = {key: file for key, file in files.items() if key != id_ and file.path != path}
        if path:
            files[id_] = File(id_, path, ctime * 3 % 7, ctime)
            burst.put(files[id_])
        else:
            burst.drop(id_)
        kinds = {kind_of(file.path) for file in files.values()}
        sizes = {kind: [file.size for file in files.values() if kind_of(file.path) == kind] for kind in kinds}
        assert burst.shape() == {kind: Files(len(each), sum(each)) for kind, each in sizes.items()}
        assert burst.newest() == max((file.ctime for file in files.values()), default=0)
        assert set(burst.below("d")) == set(burst.matching(globs)) == {f for f in files.values() if "/" in f.path}
