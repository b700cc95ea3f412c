"""A mix of real jobs, and their own records as the checker's facts."""

import secrets
import shutil
from pathlib import Path

import observer
from driver import STORES, together, until
from promises.checker import state_of
from promises.facts import Facts, Save, Start, State

KEEP = 2
MIX = [
    ("save", "fast", "user1", []),
    ("settle", "fast", "user2", []),
    ("wait", "safe", "user2", ["--partition=spare", "--checkpoint-partitions=main"]),
    ("save", "safe", "user1", ["--nodes=2"]),
    ("wait", "safe", "user2", ["--nodes=2", "--checkpoint-layout=per-node", "-pspare", "--checkpoint-partitions=main"]),
    # A write to a full pool fails, and so does the script.
    ("save", "small", "user1", ["--checkpoint-retry=50"]),
]
_LOOK = Path(__file__).with_name("look.sh").read_text()
_READ = """
mkdir -p /mnt/look
for volume in $(lvs --noheadings -o lv_full_name -S 'lv_name=~"^job({jobs})-"'); do
    lvchange -qq -ay -K $volume
    mount -o ro,norecovery,nouuid /dev/$volume /mnt/look &&
        {{ echo "${{volume#*/}} $(cd /mnt/look; look)"; umount /mnt/look; }}
    lvchange -qq -an $volume
done; true
"""


def _files(words):
    return dict(word.split("=") for word in words if "=" in word)


class Jobs:
    def __init__(self, cluster):
        self.cluster, self.turn, self.losses = cluster, 0, []
        self._desk = cluster.lab.home / f"campaign-{secrets.token_hex(4)}"
        self._desk.mkdir()
        self._desk.chmod(0o777)
        for name in ("job.sh", "look.sh"):
            shutil.copy(Path(__file__).with_name(name), self._desk)
        self.next_turn()
        self.all = []
        self.lasting = [self.submit(how, pool, user, *options) for how, pool, user, options in MIX]

    def submit(self, how, pool, user, *options):
        desk = f"/home/{self._desk.name}"
        script = f"exec bash {desk}/job.sh {desk} ${{SLURM_JOB_ID}}000000 {how}"
        self.all.append(job := self.cluster.submit(script, f"--checkpoint-keep={KEEP}", *options, user=user, pool=pool))
        return job

    def next_turn(self):
        """Turns are the record's clock, since the hosts' own are stepped."""
        self.turn += 1
        (draft := self._desk / "turn.new").write_text(str(self.turn))
        draft.rename(self._desk / "turn")

    def _record(self, job):
        path = self._desk / f"{job.id}.log"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def is_done(self, job):
        turns = [int(words[3]) for words in self._record(job) if words[2:3] == ["done"] and words[3:]]
        return bool(turns) and (job not in self.lasting or max(turns) == self.turn)

    def await_turn(self, meanwhile, seconds=420):
        def behind():
            return [job for job in self.all if not self.is_done(job)]

        until(lambda: not behind() or meanwhile(), lambda: "\n".join(job.describe() for job in behind()), seconds)

    def nodes(self):
        """Of each lasting job that runs, with its first node first."""
        listing = self.cluster.sh(
            "head", "squeue -h -t running -o '%i %N' | while read i n; do echo $i $(scontrol show hostnames $n); done"
        )
        found = {words[0]: words[1:] for words in map(str.split, listing.splitlines())}
        return {job: found[job.id] for job in self.lasting if job.id in found}

    def end(self):
        (self._desk / "end").touch()
        until(lambda: not self.cluster.sh("head", "squeue -h"), lambda: self.cluster.sh("head", "squeue"), 300)
        for job in self.lasting:
            assert job.state == "COMPLETED", job.describe()

    def history(self, facts=None):
        """Adds what the jobs wrote down. Until the series' keys are known, their jobs stand for them."""
        facts = facts or Facts()
        keys = {each.series.claim.label: each.series.key for each in observer.homes(facts)}
        facts.losses = self.losses
        for job in self.all:
            runs, ranks = {}, 2 if job in self.lasting and "--nodes=2" in MIX[self.lasting.index(job)][3] else 1
            names = frozenset(f"{rank}{part}" for rank in range(ranks) for part in "ab")
            for line, (turn, run, what, *words) in enumerate(self._record(job)):
                time = int(turn) + line / 1e6
                if what == "start":
                    volumes = [word for word in words if word.startswith("volume:")]
                    runs[run] = [len(facts.starts), state_of(facts, _files(words))]
                    facts.starts.append(Start(job.id, time, _files(words), volumes))
                    modes = {word for word in words if word.startswith("mode:")} - {"mode:700"}
                    facts.exposed += (f"job {job.id} had a directory of {mode}" for mode in modes)
                elif what == "write":
                    facts.states[int(words[0])] = State(job.id, runs[run][1], names)
                    runs[run][1] = int(words[0])
                elif what == "save":
                    number, key = int(words[1].partition("@")[2]), keys.get(job.id, job.id)
                    facts.saves.append(
                        Save(job.id, key, number, int(words[0]), time, runs[run][0], KEEP, "copied" in words)
                    )
        return facts

    def facts(self):
        """With the files of each of their volumes, as stock tools read them, and of what `get` gives."""
        cluster, ids = self.cluster, [job.id for job in self.all]
        facts = self.history(observer.look(cluster))
        listings = together(lambda store: cluster.sh(store, _LOOK + _READ.format(jobs="|".join(ids))), STORES)
        for store, listing in zip(STORES, listings, strict=True):
            read = {words[0]: _files(words) for words in map(str.split, listing.splitlines())}
            volumes = facts.stores[store].volumes
            volumes |= {name: read.get(name) for name in volumes if name.partition("-")[0][3:] in ids}
        newest = {save.line: save for save in facts.saves}
        for job in (job for job in self.all if job.id in newest):
            save = newest[job.id]
            get = f"cd $(mktemp -d); sckpt get {job.id}@{save.number} all >&2 && "
            get += "for d in $(find all -type d); do (cd $d; look 2>/dev/null); done"
            got = cluster.run("head", _LOOK + get, job.user)
            files = {name: state for name, state in _files(got.stdout.decode().split()).items() if not name.isdigit()}
            facts.fetched[save.series, save.number] = files or got.stderr.decode()
            other = "user1" if job.user == "user2" else "user2"
            if cluster.run("head", f"sckpt ls {job.id}", other).returncode == 0:
                facts.exposed.append(f"{other} can read job {job.id}")
        return facts
