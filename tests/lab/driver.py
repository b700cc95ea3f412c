"""Drives the lab as its users and its administrator do."""

import json
import re
import secrets
import shlex
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import observer
import yaml
from promises import checker

from checkpoint_pool.lab import installation, shaping

NODES = ["n1", "n2", "n3", "n4"]
STORES = ["store1", "store2"]
HOSTS = ["head", *STORES, *NODES]
FINISHED = {"COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "NODE_FAIL", "PREEMPTED"}
PATIENCE = 270
"""Seconds. Only a failing test waits this long, and emulated guests on a busy host can need most of it."""

# `await NAME` waits for the test's `job.go(NAME)`. `first` is true the first time that the script runs, which is not
# the job's first start if that one was turned back.
PRELUDE = """#!/bin/bash
exec 9<> <(:)
await() { until [ -e "$FLAGS.$1" ]; do read -t 0.3 -u 9 || true; done; }
if [ -e "$FLAGS.ran-$SLURM_JOB_ID" ]; then first() { false; }; else first() { true; }; : > "$FLAGS.ran-$SLURM_JOB_ID"; fi
cd "${CHECKPOINT_DIR:-.}"
"""

_REMOVAL = re.compile(r"sckpt rm|--checkpoint-expire")
_reported = set()


def until(condition, what, seconds=PATIENCE):
    """Gives the condition's first true value. `what` may be a function, to describe the state at the deadline."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what() if callable(what) else what}"
        time.sleep(0.5)
    return value


def together(function, items):
    with ThreadPoolExecutor(16) as threads:
        return list(threads.map(function, items))


class Job:
    def __init__(self, cluster, id_, user, files):
        self.cluster, self.id, self.user, self._files = cluster, id_, user, files

    def task(self, index):
        return Job(self.cluster, f"{self.id}_{index}", self.user, self._files)

    def go(self, name="go"):
        (self.cluster.lab.home / self.user / f"{self._files}.{name}").touch()

    @property
    def output(self):
        path = self.cluster.lab.home / self.user / f"{self._files}.{self.id}.out"
        return path.read_text(errors="replace") if path.exists() else ""

    def says(self, text, times=1, seconds=PATIENCE):
        until(lambda: self.output.count(text) >= times, lambda: f"{text!r} from {self.describe()}", seconds)

    def started(self):
        """Many starts at once can time out on an emulated node."""
        self.says("checkpoints expire")
        return self

    def field(self, name):
        return self.cluster.sh("head", f"squeue -h -r -t all -j {self.id} -O {name}:").strip()

    @property
    def state(self):
        return self.field("State")

    @property
    def node(self):
        return self.field("NodeList")

    @property
    def delay(self):
        """Seconds from its last requeue until Slurm would let it start."""
        requeued, eligible = (datetime.fromisoformat(self.field(name)) for name in ("SubmitTime", "EligibleTime"))
        return (eligible - requeued).total_seconds()

    def held(self, cause):
        def is_held():
            return cause in self.field("Comment") and self.field("Reason").startswith("JobHeld")

        until(is_held, lambda: f"a hold for {cause!r} on {self.describe()}")

    def ends(self, state="COMPLETED", seconds=PATIENCE):
        """Waits until Slurm has finished the job and its series has ended."""

        def has_ended():
            if self.state not in FINISHED:
                return False
            # The list is there also when a store is not.
            listed = json.loads(self.cluster.run("head", "sckpt list --deleted --json", self.user).stdout or "[]")
            return any(each["job"] == self.id and each["state"] != "active" for each in listed)

        until(has_ended, lambda: f"the end of {self.describe()}", seconds)
        assert self.state == state, self.describe()

    def checkpoints(self, state=None):
        """Once none is being checked."""

        def checked():
            listed = self.cluster.json("list", self.id, user=self.user)
            return all(each["state"] != "checking" for each in listed) and [listed]

        return [each for each in until(checked, "the checksums")[0] if state in (None, each["state"])]

    def has(self, count, seconds=PATIENCE):
        """Waits for the checkpoint with this number."""

        def exists():
            return self.cluster.run("head", f"sckpt list {self.id}@{count}", self.user).returncode == 0

        until(exists, lambda: f"checkpoint {count} of {self.describe()}", seconds)

    def copies(self, number, stores=("store1", "store2")):
        """Waits until the checkpoint is on these stores."""

        def placed():
            done = self.cluster.run("head", f"sckpt list {self.id}@{number} --json", self.user)
            return done.returncode == 0 and [each for each in json.loads(done.stdout) if each["stores"] == list(stores)]

        return until(placed, lambda: f"checkpoint {number} to be on {stores} for {self.describe()}")[0]

    @property
    def home(self):
        return self.story()["series"]["store"]

    def story(self):
        return self.cluster.json("show", self.id, user=self.user)

    def events(self, kind):
        return [each for each in self.story()["events"] if each["kind"] == kind]

    def describe(self):
        facts = self.cluster.run("head", f"scontrol show job {self.id} | head -8; sckpt show {self.id}")
        return f"job {self.id}:\n{(facts.stdout + facts.stderr).decode()}\nIts output:\n{self.output}"


class Cluster:
    def __init__(self, lab):
        self.lab = lab
        self._configured = []
        self._restarted = False
        self._outputs = []
        self._removes = False

    def run(self, host, script, user=None, **options):
        self._removes |= bool(_REMOVAL.search(script) or _REMOVAL.search(options.get("input", b"").decode("latin1")))
        return self.lab.run(host, ["bash", "-c", script], user=user, **options)

    def sh(self, host, script, user=None, **options):
        done = self.run(host, script, user, **options)
        assert done.returncode == 0, f"{script!r} failed on {host}: {done.stdout.decode()}{done.stderr.decode()}"
        return done.stdout.decode()

    def sckpt(self, *words, user="user1"):
        return self.sh("head", shlex.join(["sckpt", *words]), user)

    def json(self, *words, user="user1"):
        return json.loads(self.sckpt(*words, "--json", user=user))

    def refusal(self, command, user="user1"):
        """What a command on the login node says when it fails."""
        done = self.run("head", command, user)
        assert done.returncode != 0, f"{command!r} worked: {done.stdout.decode()}"
        assert b"Traceback" not in done.stderr
        return done.stderr.decode()

    def warns(self, submission, text):
        """The agent leaves out advice that Slurm is slow to give, so this may submit more than once."""

        def said():
            done = self.run("head", submission, "user1")
            assert done.returncode == 0, done.stderr.decode()
            return text in done.stderr.decode()

        until(said, f"{text!r} from {submission!r}")

    def read(self, ref, path, user="user1"):
        """A file of a checkpoint."""
        return self.sh(
            "head", f"d=$(mktemp -d); sckpt get {ref}:{path} $d/f && cat $d/f; s=$?; rm -r $d; exit $s", user
        )

    def submit(self, body, *options, user="user1", pool="fast", prefix=()):
        files = f"job-{secrets.token_hex(4)}"
        self._outputs.append(f"{user}/{files}.*.out")
        array = any(option.startswith("--array") for option in options)
        words = [
            *(*prefix, "sbatch", "--parsable", "--open-mode=append"),
            f"--output={files}.{'%A_%a' if array else '%j'}.out",
            *([f"--checkpoint-pool={pool}"] if pool else []),
            *options,
        ]
        script = PRELUDE.replace("$FLAGS", f"/home/{user}/{files}") + body
        return Job(self, self.sh("head", shlex.join(words), user, input=script.encode()).strip(), user, files)

    def job(self, id_, user="user1"):
        return Job(self, id_, user, "slurm")

    def volume_of(self, job, number, store="store1"):
        """The name of a checkpoint's logical volume, by its tags."""
        select = f"lv_tags={{sckpt.job={job.id} && sckpt.number={number}}}"
        return self.sh(store, f"lvs --noheadings -o lv_name -S {shlex.quote(select)}").strip()

    def deactivate(self, store, volume):
        """That fails while the store has it open."""
        until(lambda: not self.run(store, f"lvchange -an {volume}").returncode, "the store to finish with it")

    def corrupt(self, job, number, path, store="store1", pool="fast"):
        """Changes a file's first bytes beneath the file system, as failing flash would."""
        volume = f"sckpt-{pool}/{until(lambda: self.volume_of(job, number, store), 'its tags')}"
        job.checkpoints()
        self.deactivate(store, volume)
        self.sh(
            store,
            f"""set -e
            lvchange -q -prw {volume}; lvchange -q -ay -K {volume}
            mkdir -p /mnt/look; mount -o ro,norecovery,nouuid /dev/{volume} /mnt/look
            sector=$(xfs_bmap /mnt/look/{path} | awk 'NR == 2 {{ print $3 + 0 }}'); umount /mnt/look
            printf ROT | dd of=/dev/{volume} bs=512 seek=$sector conv=notrunc,fsync status=none
            lvchange -q -an {volume}; lvchange -q -pr {volume}""",
        )

    def configure(self, hosts, pool=None, pools=None, **settings):
        """Changes the configuration file on these hosts until the test ends, and restarts their services."""
        config = yaml.safe_load(installation.configuration()) | settings
        for name, keys in ({"fast": pool or {}} | (pools or {})).items():
            config["pools"][name] = config["pools"].get(name, {}) | keys
        self._install_configuration(hosts, yaml.safe_dump(config).encode())
        self._configured += hosts

    def _install_configuration(self, hosts, text):
        script = "cat > /etc/slurm/checkpoint-pool.yaml; sync -f /; systemctl try-restart sckpt-{agent,controller,store} 2>/dev/null; true"
        together(lambda host: self.sh(host, script, input=text), set(hosts))

    def restart_slurm(self, lines):
        """For settings that `scontrol reconfigure` does not take. They last until the test ends."""
        self._restarted = True
        self.lab.configure_slurm(lines, restart=True)

    def mail(self):
        return self.sh("head", "cat /var/log/lab-mail.log")

    def node_states(self):
        return dict(line.split() for line in self.sh("head", "sinfo -h -N -o '%N %T'").splitlines())

    def facts(self):
        """The saves are those that this test's jobs printed, unless it removes checkpoints on purpose."""
        facts = observer.look(self)
        paths = (path for pattern in self._outputs for path in self.lab.home.glob(pattern) if not self._removes)
        observer.add_saves(facts, "".join(path.read_text(errors="replace") for path in paths))
        return facts

    def leftovers(self):
        return {place: things for place, things in observer.look(self).leftovers.items() if things}

    def keeps_its_promises(self, look=None, seconds=120):
        """Once it has come to rest. What one test has left broken is not held against the next."""
        began = time.monotonic()
        while found := set(checker.broken((look or self.facts)())) - _reported:
            if (waited := time.monotonic() - began) >= seconds:
                break
            # A look keeps every guest busy, which starves the work that is waited for.
            time.sleep(min(max(0.5, waited / 2 - 10), 30, seconds - waited))
        _reported.update(found)
        assert not found, "\n".join(sorted(found))

    def has_sound_kernels(self):
        """A guest goes on after an oops, and may lose what it has flushed. A later test would get the blame."""
        died = together(lambda host: self.sh(host, _BOOT_IF_DIED).strip(), HOSTS)
        found = {f"an oops is in the console.log of {each}" for each in died if each} - _reported
        _reported.update(found)
        assert not found, "\n".join(sorted(found))

    def reset(self):
        """Ends every job and mends every fault. Then every promise must hold."""
        for each in self.lab.status():
            for net in each.cut:
                self.lab.mend(each.host, net)
        for host, net in shaping.limited_links():
            shaping.lift(host, net)
        off = [each.host for each in self.lab.status() if not each.on]
        if "head" in off:
            self.lab.boot("head")
        self.sh("head", "systemctl start slurmctld; squeue -h -o %F | sort -u | xargs -r scancel")
        states = self.node_states()
        self.lab.boot(*off, *(node for node, state in states.items() if state.startswith(("down", "drain", "fail"))))
        stopped = "systemctl list-unit-files --state=enabled --plain --no-legend 'sckpt-*' | cut -d' ' -f1 | xargs systemctl start"
        together(lambda host: self.sh(host, stopped), HOSTS)
        self._install_configuration(self._configured, installation.configuration())
        self._configured = []
        until(lambda: not self.sh("head", "squeue -h"), lambda: self.sh("head", "squeue"))
        self.sh("head", "scontrol -o show reservation | grep -o '^ReservationName=[^ ]*' | xargs -rn1 scontrol delete")
        self.lab.configure_slurm([], restart=self._restarted)
        assert not [node for node, state in states.items() if state.startswith("drain")], states
        self.has_sound_kernels()
        self.keeps_its_promises()
        tracebacks = together(lambda host: self.run(host, _NEW_TRACEBACKS).stdout.decode(), HOSTS)
        assert not any(tracebacks), "\n".join(tracebacks)


_BOOT_IF_DIED = """cd /proc/sys/kernel
    if [ $(($(cat tainted) & 128)) != 0 ]; then echo "$(cat hostname), boot $(cat random/boot_id)"; fi"""
_NEW_TRACEBACKS = "journalctl -q -o cat --cursor-file=/var/tmp/test-cursor -u 'sckpt-*' | grep -A40 ^Traceback"
