"""The texts that pyslurm passes on unparsed. The lab's contract test covers the rest."""

import pytest

from checkpoint_pool.adapters.pyslurm.records import node_state, task_ids


@pytest.mark.parametrize(("text", "tasks"), [("0", [0]), ("0,4-6", [0, 4, 5, 6]), ("1-9:4", [1, 5, 9])])
def test_waiting_tasks_are_spelled_out(text: str, tasks: list[int]) -> None:
    assert list(task_ids(text)) == tasks


@pytest.mark.parametrize(
    ("complete", "word"),
    [
        ("IDLE+CLOUD+POWERED_DOWN", "idle~"),
        ("IDLE+COMPLETING", "completing"),
        ("IDLE+MAINTENANCE+RESERVED", "maint"),
        ("IDLE+RESERVED", "reserved"),
        ("ALLOCATED+COMPLETING", "allocated+"),
        ("MIXED+PLANNED", "mixed-"),
        ("MIXED+DRAIN", "draining"),
        ("MIXED+REBOOT_REQUESTED", "mixed@"),
        ("DOWN+NOT_RESPONDING", "down*"),
        ("DOWN+DRAIN+NOT_RESPONDING", "drained*"),
        ("DOWN+REBOOT_ISSUED", "reboot^"),
        ("IDLE+DRAIN+INVALID_REG", "inval"),
    ],
)
def test_a_node_state_reads_as_in_sinfo(complete: str, word: str) -> None:
    assert node_state(complete) == word
