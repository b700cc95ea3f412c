"""The lab's own commands, on which every other lab test relies."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from checkpoint_pool.errors import Failure
from checkpoint_pool.lab import Lab

SCKPT = str(Path(sys.executable).with_name("sckpt"))
NODES = ["n1", "n2", "n3", "n4"]
HOSTS = ["head", "store1", "store2", *NODES]


@pytest.fixture(autouse=True)
def _whole_again(lab: Lab) -> Iterator[None]:
    yield
    for each in lab.status():
        for net in each.cut:
            lab.mend(each.host, net)
        if not each.on:
            lab.boot(each.host)


def output(lab: Lab, host: str, script: str, user: str | None = None) -> str:
    done = lab.run(host, ["sh", "-ec", script], user=user)
    assert done.returncode == 0, done.stderr
    return done.stdout.decode().strip()


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def knock(lab: Lab, host: str, address: str) -> str:
    """How a connection to a closed port ends: a reachable host refuses it."""
    script = f"import socket; socket.create_connection(({address!r}, 9), timeout=4)"
    return lab.run(host, ["python3", "-IS", "-c", script]).stderr.decode().splitlines()[-1].split(":")[0]


def test_a_batch_job_runs_on_every_node_and_writes_to_the_shared_home(lab: Lab) -> None:
    def submit(node: str) -> str:
        partition = "main" if node in ("n1", "n2") else "spare"
        return output(lab, "head", f"sbatch -W -p {partition} -w {node} -o on-{node} --wrap hostname", "user1")

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(submit, NODES))
    assert [(lab.home / f"user1/on-{node}").read_text().strip() for node in NODES] == NODES


def test_run_passes_words_data_and_status_unchanged(lab: Lab) -> None:
    data = os.urandom(3_000_000)
    words = ["two words", "", "$HOME", "--", "--user", "a\nb", os.fsdecode(b"\xff")]
    script = 'cat; printf "%s|" "$@" >&2; exit 42'
    done = subprocess.run(
        [SCKPT, "lab", "run", "n1", "--", "sh", "-c", script, "sh", *words], input=data, capture_output=True
    )
    assert (done.returncode, done.stderr) == (42, os.fsencode("|".join(words) + "|"))
    assert done.stdout == data


def test_run_gives_the_account_an_ordinary_environment(lab: Lab) -> None:
    shown = output(lab, "n2", "echo $PWD $HOME $USER $(id -Gn) $(umask); command -v sckpt", "user2")
    assert shown == "/home/user2 /home/user2 user2 user2 0022\n/usr/local/bin/sckpt"
    masks = lab.run("n2", ["grep", "-E", "SigBlk|SigIgn", "/proc/self/status"]).stdout.split()[1::2]
    assert masks == [b"0" * 16] * 2
    assert lab.run("n2", ["ls", "/home/user1"], user="user2").returncode != 0
    assert lab.run("n2", ["python3", "-c", "import checkpoint_pool, msgspec"], user="user2").returncode == 0


def test_run_leaves_a_background_child_running(lab: Lab) -> None:
    pid = output(lab, "n1", "(while echo tick >&2; do sleep 0.1; echo >>/run/ticks; done) & echo $!")
    eventually(lambda: int(output(lab, "n1", "cat /run/ticks | wc -l")) > 5)
    output(lab, "n1", f"kill {pid}; rm /run/ticks")


def test_run_ends_a_command_at_its_time_limit(lab: Lab) -> None:
    with pytest.raises(Failure, match="ended after 1 s"):
        lab.run("n1", ["sleep", "987"], input=bytes(20_000_000), timeout=1)
    eventually(lambda: lab.run("n1", ["pgrep", "-fx", "sleep 987"]).returncode == 1)


def test_bad_requests_name_the_choices(lab: Lab) -> None:
    with pytest.raises(Failure, match="head, store1, store2, n1"):
        lab.kill("n5")
    with pytest.raises(Failure, match=r"It is on mgmt$"):
        lab.cut("head", "a")
    with pytest.raises(Failure, match="no account 'user3'"):
        lab.run("n1", ["true"], user="user3")
    assert lab.run("n1", ["no-such-program"]).returncode == 127


def test_every_host_has_its_own_identity(lab: Lab) -> None:
    script = "cat /etc/machine-id /etc/nvme/hostid /etc/nvme/hostnqn"
    assert len({line for host in HOSTS for line in output(lab, host, script).split()}) == 3 * len(HOSTS)


def test_a_cut_is_silent_and_touches_one_network(lab: Lab) -> None:
    lab.cut("n4", "a")
    assert knock(lab, "n4", "192.0.2.11") == "TimeoutError"
    assert knock(lab, "n4", "198.51.100.11") == "ConnectionRefusedError"
    assert knock(lab, "n3", "192.0.2.11") == "ConnectionRefusedError"
    lab.cut("n4", "mgmt")
    assert knock(lab, "n4", "head") == "TimeoutError"
    shown = json.loads(subprocess.check_output([SCKPT, "lab", "status", "--json"]))
    assert {each["host"]: each["cut"] for each in shown if each["cut"]} == {"n4": ["mgmt", "a"]}
    lab.mend("n4", "a")
    assert knock(lab, "n4", "192.0.2.11") == "ConnectionRefusedError"
    lab.up()
    assert knock(lab, "n4", "head") == "ConnectionRefusedError"


def test_a_node_loses_power_and_returns_to_service(lab: Lab) -> None:
    started = lab.home / "started"
    script = "echo kept >/root/kept; sync /root/kept /root; touch /home/started; sleep 600"
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(lab.run, "n4", ["sh", "-c", script])
        eventually(started.exists)
        started.unlink()
        lab.kill("n4")
        with pytest.raises(Failure, match="n4 lost power"):
            running.result(timeout=10)
    with pytest.raises(Failure, match="n4 is off"):
        lab.run("n4", ["true"])
    output(lab, "head", "scontrol update NodeName=n4 State=DOWN Reason=test")

    lab.boot("n4")

    assert output(lab, "head", "sinfo -h -n n4 -p spare -o %T") == "idle"
    assert output(lab, "head", "srun -p spare -w n4 cat /root/kept") == "kept"


def test_a_guest_reboots_itself(lab: Lab) -> None:
    read_boot_id = ["cat", "/proc/sys/kernel/random/boot_id"]
    before = lab.run("n3", read_boot_id).stdout

    def has_rebooted() -> bool:
        try:
            return lab.run("n3", read_boot_id).stdout not in (before, b"")
        except Failure:
            return False

    lab.run("n3", ["systemd-run", "--on-active=1", "--timer-property=AccuracySec=1ms", "reboot"])
    eventually(has_rebooted)
    lab.boot("n3")
    assert output(lab, "head", "srun -p spare -w n3 hostname") == "n3"


def test_a_crash_ends_a_running_command(lab: Lab) -> None:
    with pytest.raises(Failure, match="n3 rebooted or crashed"):
        lab.run("n3", ["sh", "-c", "echo b >/proc/sysrq-trigger"])
    lab.boot("n3")
    assert output(lab, "head", "sinfo -h -n n3 -p spare -o %T") == "idle"


def test_slurm_takes_extra_lines_and_keeps_the_old_ones_when_they_are_wrong(lab: Lab) -> None:
    def kill_wait() -> str:
        return output(lab, "head", "scontrol show config | grep ^KillWait").split()[2]

    try:
        lab.configure_slurm(["KillWait=7"])
        assert kill_wait() == "7"
        with pytest.raises(Failure, match="NoSuchSetting"):
            lab.configure_slurm(["NoSuchSetting=1"])
        assert kill_wait() == "7"
    finally:
        lab.configure_slurm([])
    assert kill_wait() == "30"


def test_slurm_mail_is_logged(lab: Lab) -> None:
    output(lab, "head", "sbatch -W -J mailed --mail-type=BEGIN -o /dev/null --wrap true", "user1")
    eventually(lambda: "Name=mailed Began" in output(lab, "head", "cat /var/log/lab-mail.log"))
