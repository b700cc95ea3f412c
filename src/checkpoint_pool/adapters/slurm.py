"""Slurm, through its own commands."""

import asyncio
import re
import secrets
import time
from collections.abc import Collection, Mapping, Sequence

from tenacity import retry, retry_if_exception_message, stop_after_attempt

from checkpoint_pool.adapters import commands
from checkpoint_pool.adapters.commands import CommandFailed, User
from checkpoint_pool.adapters.output import reads
from checkpoint_pool.errors import Refused, Unavailable
from checkpoint_pool.model import hostlist, sbatch
from checkpoint_pool.model.series import Terms
from checkpoint_pool.model.slurm import Job, Needs, Node
from checkpoint_pool.model.units import parse_time
from checkpoint_pool.rules import access

_VARIABLES = {"SLURM_TIME_FORMAT": "%s"}
_NOTHING = ("", "(null)", "N/A", "*", "n/a")
_MOST_LISTED = 5000
_SETTINGS_LAST = 300
_AT_ONCE = asyncio.Semaphore(8)

_JOB_FIELDS = (
    "JobArrayID UserID State SubmitTime RestartCnt Reason PriorityLong Nice BatchFlag Requeue Partition "
    "EligibleTime EndTime PreemptTime admin_comment Comment"
).split()
_REQUESTS = {
    "Account": "account",
    "NumNodes": "nodes",
    "NumTasks": "ntasks",
    "cpus-per-task": "cpus-per-task",
    "ReqNodes": "nodelist",
    "Licenses": "licenses",
    "WCKey": "wckey",
}
_GPU_REQUESTS = {"tres-per-job": "gpus", "tres-per-task": "gpus-per-task"}


async def _run(*words: str, limit: float = 30) -> str:
    try:
        async with _AT_ONCE:
            return await commands.run(*words, limit=limit, variables=_VARIABLES)
    except CommandFailed as failure:
        # That is how squeue lists nothing when it is asked about a single job.
        if words[0] == "squeue" and failure.said.endswith("Invalid job id specified"):
            return ""
        raise Unavailable(str(failure)) from None


async def _table(program: str, fields: Sequence[str], *options: str) -> list[dict[str, str]]:
    """The separator is drawn anew each time, so that no job's name or comment can imitate it."""
    separator = f"~{secrets.token_hex(8)}~"
    layout = ",".join(f"{field}:{separator}" for field in fields)
    cells = (await _run(program, "--noheader", "--all", f"--Format={layout}", *options)).split(separator)[:-1]
    values = ["" if cell.strip() in _NOTHING else cell.strip() for cell in cells]
    return [dict(zip(fields, values[at : at + len(fields)], strict=True)) for at in _starts(values, fields)]


def _starts(values: Sequence[str], fields: Sequence[str]) -> range:
    if len(values) % len(fields):
        raise Unavailable("Slurm's listing was cut short")
    return range(0, len(values), len(fields))


def _only(labels: Collection[str]) -> str:
    return f"--jobs={','.join(labels)}"


class Slurm:
    def __init__(self) -> None:
        self._settings: tuple[float, dict[str, str]] | None = None

    async def close(self) -> None:
        """Ends whatever the adapter keeps running."""

    async def settings(self) -> Mapping[str, str]:
        if self._settings is None or time.monotonic() - self._settings[0] > _SETTINGS_LAST:
            listing = await _run("scontrol", "show", "config")
            self._settings = (time.monotonic(), dict(re.findall(r"^(\S+) += (.*)$", listing, re.MULTILINE)))
        return self._settings[1]

    @reads("scontrol")
    async def slurm_uid(self) -> int:
        return int((await self.settings())["SlurmUser"].rpartition("(")[2].rstrip(")"))

    @reads("scontrol")
    async def requeue_delay(self) -> int:
        """How long Slurm keeps every requeued job waiting."""
        lifetime = re.search(r"cred_expire=([0-9]+)", (await self.settings()).get("AuthInfo", ""))
        return int(lifetime[1] if lifetime else 120) + 1

    async def is_active_controller(self, host: str) -> bool:
        """Whether the slurmctld on `host` is the one in control."""
        # A backup on standby answers a ping too. Control lies with the first that is up, but a backup takes it
        # only after SlurmctldTimeout, so a question that a standby refuses must be answered as well.
        said = await _run("scontrol", "ping", limit=60)
        up = re.findall(r"^Slurmctld\((\w+)\) at (\S+) is UP", said, re.MULTILINE)
        if not up:
            raise Unavailable("no slurmctld answers")
        role, names = up[0]
        if host.partition(".")[0] not in (name.partition(".")[0] for name in names.split(",")):
            return False
        if role != "primary":
            await _run("scontrol", "show", "licenses")
        return True

    @reads("squeue")
    async def jobs(self, labels: Collection[str] | None = None) -> dict[str, Job]:
        """All jobs, or those of `labels` that Slurm still knows."""
        if labels is not None and not labels:
            return {}
        only = [_only(labels)] if labels and len(labels) <= _MOST_LISTED else []
        rows = await _table("squeue", _JOB_FIELDS, "--array", "--states=all", *only)
        return {row["JobArrayID"]: _job(row) for row in rows}

    async def job(self, label: str) -> Job | None:
        return (await self.jobs([label])).get(label)

    async def running_on(self, job: int, node: str) -> str | None:
        """The job's label, if it has that node."""
        fields = ("JobID", "JobArrayID", "NodeList")
        for row in await _table("squeue", fields, "--states=running,configuring", _only([str(job)])):
            if row["JobID"] == str(job) and node in hostlist.expand(row["NodeList"]):
                return row["JobArrayID"]
        return None

    @reads("squeue")
    async def needs(self, label: str) -> Needs:
        fields = [*_REQUESTS, *_GPU_REQUESTS, "QOS", "tres-per-node", "Feature", "TimeLimit", "Reservation"]
        rows = await _table("squeue", fields, "--array", _only([label]))
        if not rows:
            raise Unavailable(f"job {label} has left the queue")
        row = rows[0]
        # Only `scontrol` tells memory per node from memory per CPU. An owner who imitates it gains nothing.
        details = await _run("scontrol", "show", "job", label)
        excluded = await _run("squeue", "--noheader", "--all", "--array", "--format=%x", _only([label]))
        arguments = [f"--{option}={row[field]}" for field, option in _REQUESTS.items() if row[field]]
        for field, option in _GPU_REQUESTS.items():
            if gpus := re.search(r"gres[:/]gpu[:=]([^,]+)", row[field]):
                arguments.append(f"--{option}={gpus[1].replace('=', ':')}")
        if memory := re.search(r" MinMemory(Node|CPU)=([1-9][0-9]*[KMGT]?) ", details):
            arguments.append(f"--{'mem' if memory[1] == 'Node' else 'mem-per-cpu'}={memory[2]}")
        limit = row["TimeLimit"]
        return Needs(
            terms=Terms(
                qos=row["QOS"] or None,
                gres=re.sub(r"\bgres[:/]", "", row["tres-per-node"]) or None,
                constraint=row["Feature"] or None,
                minutes=-(-parse_time(limit) // 60) if limit[:1].isdigit() else 0 if limit == "UNLIMITED" else None,
                reservation=row["Reservation"] or None,
            ),
            excluded=hostlist.expand(excluded.strip().replace("(null)", "")),
            arguments=tuple(arguments),
        )

    @reads("sinfo")
    async def nodes(self) -> dict[str, Node]:
        fields = ("NodeList", "PartitionName", "StateLong", "NodeAddr", "Port", "CPUsState")
        nodes: dict[str, Node] = {}
        for row in await _table("sinfo", fields, "--Node"):
            name, (_, idle, _, total) = row["NodeList"], row["CPUsState"].split("/")
            nodes[name] = Node(
                name=name,
                partitions=(*(nodes[name].partitions if name in nodes else ()), row["PartitionName"]),
                state=row["StateLong"],
                address=row["NodeAddr"] or name,
                port=int(row["Port"]),
                idle_cpus=int(idle),
                cpus=int(total),
            )
        return nodes

    async def partitions(self) -> list[str]:
        return (await _run("sinfo", "--noheader", "--all", "--format=%R", limit=10)).split()

    async def default_partition(self) -> str:
        names = (await _run("sinfo", "--noheader", "--all", "--format=%P", limit=10)).split()
        return next((name.removesuffix("*") for name in names if name.endswith("*")), "")

    async def would_start(self, user: User, partitions: Sequence[str], needs: Needs) -> int:
        """Asks, as the owner, when such a job would start. Refused with Slurm's reason if it never would."""
        terms = needs.terms
        minutes = "UNLIMITED" if terms.minutes == 0 else terms.minutes
        optional = {
            "qos": terms.qos,
            "gres": terms.gres,
            "constraint": terms.constraint,
            "time": minutes,
            "reservation": terms.reservation,
            "exclude": ",".join(needs.excluded),
        }
        options = [f"--{name}={value}" for name, value in optional.items() if value]
        return await self.test_submission(user, partitions, [*needs.arguments, *options, "--wrap=true"], "/")

    async def test_submission(
        self, user: User, partitions: Sequence[str], arguments: Sequence[str], directory: str, script: str = ""
    ) -> int:
        """`script` is the start of the one that `arguments` name."""
        account, qos, limit = (
            sbatch.option(arguments, script, *names) for names in (("account", "A"), ("qos", "q"), ("time", "t"))
        )
        if len(partitions) == 1 and (why := await self._why_closed(partitions[0], user, account, qos)):
            raise Refused(why)
        # --time is held against a partition's limit only with EnforcePartLimits, but --time-min always is.
        at_least = [f"--time-min={limit}"] if limit else []
        try:
            said = await commands.run(
                *("env", "--chdir", directory, commands.find("sbatch"), "--test-only", *at_least, *arguments),
                user=user,
                variables=_VARIABLES | {"SBATCH_PARTITION": ",".join(partitions)},
                limit=15,
                errors_too=True,
            )
        except CommandFailed as failure:
            kind = Unavailable if re.search(r"Unable to contact|timed out", failure.said) else Refused
            reason = failure.said.rpartition("allocation failure: ")[2]
            raise kind("the job's time limit is too long for it" if "time-min" in reason else reason) from None
        return int(start[1]) if (start := re.search(r" to start at ([0-9]{1,18})", said)) else 0

    async def _why_closed(self, partition: str, user: User, account: str | None, qos: str | None) -> str | None:
        listing = await _run("scontrol", "--all", "--oneliner", "show", "partition")
        for line in listing.splitlines():
            settings = dict(re.findall(r"(\w+)=(\S*)", line))
            if settings.get("PartitionName") == partition:
                accounts = [account] if account else []
                if account and (settings.get("AllowAccounts", "ALL") != "ALL" or "DenyAccounts" in settings):
                    tree = await _run("scontrol", "show", "assoc_mgr", f"accounts={account}", "flags=assoc")
                    accounts += "".join(re.findall(r"Lineage=(\S*)", tree)[:1]).strip("/").split("/")
                groups = await asyncio.to_thread(commands.group_names, user) if user.uid else []
                return access.why_closed(settings, groups, list(filter(None, accounts)), [qos] if qos else [])
        return "there is no such partition"

    # On a cluster without accounting, slurmctld answers a change of partition with whatever `errno` its
    # thread happens to hold.
    @retry(
        retry=retry_if_exception_message(match=".*Resource temporarily unavailable"),
        stop=stop_after_attempt(100),
        reraise=True,
    )
    async def update(self, label: str, **fields: object) -> None:
        await _run("scontrol", "update", f"JobId={label}", *(f"{name}={fields[name]}" for name in fields))

    async def update_terms(self, label: str, old: Terms, new: Terms, **fields: object) -> None:
        names = {"qos": "QOS", "gres": "Gres", "constraint": "Features", "reservation": "ReservationName"}
        for term, name in (names | {"minutes": "TimeLimit"}).items():
            if getattr(old, term) != getattr(new, term):
                fields[name] = getattr(new, term) or ("UNLIMITED" if term == "minutes" else "")
        await self.update(label, **fields)

    async def requeue(self, label: str, hold: bool = False) -> None:
        await _run("scontrol", "requeuehold" if hold else "requeue", label)

    async def hold(self, label: str) -> None:
        await _run("scontrol", "uhold", label)

    async def release(self, label: str) -> None:
        await _run("scontrol", "release", label)

    async def signal(self, label: str, name: str, batch: bool) -> None:
        await _run("scancel", f"--signal={name}", *(["--batch"] if batch else []), label)

    async def write_to_job(self, job: int, text: str) -> None:
        await _run("scontrol", "notify", str(job), text)

    async def mark_down(self, node: str, reason: str) -> None:
        await _run("scontrol", "update", f"NodeName={node}", "State=DOWN", f"Reason={reason}")

    async def drain_of(self, node: str) -> tuple[str, int]:
        """Its reason and its time."""
        for row in await _table("sinfo", ("Reason", "TimeStamp"), "--states=drain", f"--nodes={node}"):
            return row["Reason"], int(row["TimeStamp"]) if row["TimeStamp"].isdigit() else 0
        return "", 0

    async def undrain(self, node: str) -> None:
        await _run("scontrol", "update", f"NodeName={node}", "State=UNDRAIN")

    async def submit(self, user: User, options: Sequence[str], script: str) -> str:
        variables = {"USER": commands.user_name(user.uid)}
        said = await commands.run("sbatch", "--parsable", *options, user=user, text=script, variables=variables)
        return said.strip().partition(";")[0]

    async def cancel(self, label: str) -> None:
        await _run("scancel", label)


def _job(row: Mapping[str, str]) -> Job:
    return Job(
        label=row["JobArrayID"],
        uid=int(row["UserID"]),
        state=row["State"],
        submitted=int(row["SubmitTime"] or 0),
        restarts=int(row["RestartCnt"] or 0),
        reason=row["Reason"],
        priority=int(row["PriorityLong"]),
        nice=int(row["Nice"] or 0),
        batch=row["BatchFlag"] != "0",
        requeue=row["Requeue"] != "0",
        partitions=tuple(row["Partition"].split(",")),
        eligible=int(row["EligibleTime"]) if row["EligibleTime"].isdigit() else None,
        ends=int(row["EndTime"]) if row["EndTime"].isdigit() else None,
        preempted=row["PreemptTime"].isdigit(),
        admin_comment=row["admin_comment"],
        comment=row["Comment"],
    )
