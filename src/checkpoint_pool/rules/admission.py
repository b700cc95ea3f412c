"""Turns a job's options, as text, into what it may have. Runs at submission, and again on the controller."""

import posixpath
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from checkpoint_pool.config import SMALLEST_VOLUME, Config, Pool
from checkpoint_pool.errors import Refused
from checkpoint_pool.model.limits import LONGEST_GLOB, LONGEST_VALUE, MOST_ITEMS, MOST_RANKS
from checkpoint_pool.model.options import Options, parse_keep, parse_signal
from checkpoint_pool.model.ref import NAME, parse_ref
from checkpoint_pool.model.units import MIB, parse_count, parse_size, parse_time, show_size, show_time

SHORTEST_PERIOD = 10
HETEROGENEOUS = "a heterogeneous job cannot have a checkpoint pool: ask for its nodes as one job"


def admit(values: Mapping[str, str], config: Config, partitions: Collection[str] | None) -> Options:
    """`values` is keyed by what follows `--checkpoint-`. Without `partitions`, their names go unchecked."""
    if "pool" not in values:
        raise Refused(
            f"--checkpoint-{min(values, default='size')} needs a pool: "
            f"add --checkpoint-pool=NAME, where NAME is one of {', '.join(config.pools)}"
        )
    name = values["pool"].strip()
    pool = config.pool(name[:LONGEST_VALUE])
    readers: dict[str, Callable[[str], dict[str, Any]]] = {
        "size": lambda text: {"size": allowed_size(parse_size(text), pool), "size_fixed": True},
        "keep": lambda text: {"keep": parse_keep(text)},
        "expire": lambda text: {"expire": allowed_expiry(parse_time(text), pool)},
        "when": _when,
        "ignore": lambda text: {"ignore": tuple(map(_glob, _list(text, "summary.json,tmp/*")))},
        "signal": lambda text: {"signal": parse_signal(text)},
        "every": lambda text: {"every": _period(text)},
        "verify": lambda text: {"verify": text},
        "partitions": lambda text: {"partitions": _partitions(text, partitions)},
        "continue": lambda text: {"continues": parse_count(text)},
        "retry": lambda text: {"retries": parse_count(text)},
        "name": lambda text: {"name": _name(text)},
        "from": lambda text: {"source": parse_ref(text)},
        "copy-to": lambda text: {"copy_to": _directory(text)},
        "layout": _layout,
    }
    size = allowed_size(pool.size, pool)
    fields: dict[str, Any] = {"pool": name, "size": size, "keep": pool.keep, "expire": pool.expire}
    for option in sorted(values.keys() & readers.keys()):
        text = values[option].strip()
        try:
            if not 0 < len(text) <= LONGEST_VALUE:
                raise Refused(f"give a value of 1 to {LONGEST_VALUE} characters")
            fields |= readers[option](text)
        except Refused as error:
            raise Refused(f"--checkpoint-{option}: {error}") from None
    options = Options(**fields)
    if options.every and not options.signal:
        raise Refused("--checkpoint-every needs a signal to send: add one, such as --checkpoint-signal=USR1")
    return options


def allowed_size(size: int, pool: Pool) -> int:
    if not SMALLEST_VOLUME <= size <= pool.max_size:
        raise Refused(
            f"{show_size(size)} is out of range: this pool's volumes hold {show_size(SMALLEST_VOLUME)} "
            f"to {show_size(pool.max_size)}, such as {pool.size // MIB // 1024 or 1}G"
        )
    return -(-size // (4 * MIB)) * 4 * MIB


def allowed_expiry(seconds: int, pool: Pool) -> int:
    if seconds > pool.max_expire:
        raise Refused(
            f"this pool keeps a series for at most {show_time(pool.max_expire)}: ask for less, "
            "and pin the checkpoints that must stay"
        )
    return seconds


def require_member(name: str, pool: Pool, groups: Collection[str]) -> None:
    if pool.groups and not set(groups) & set(pool.groups):
        raise Refused(f"pool {name} is for the groups {', '.join(pool.groups)}: use another, or ask to join one")


def require_allowed(options: Options, pool: Pool, partition: str, nodes: int) -> None:
    """What is known only once Slurm has chosen."""
    if pool.accounts and options.account.lower() not in map(str.lower, pool.accounts):
        raise Refused(f"pool {options.pool} is for the accounts {', '.join(pool.accounts)}: give one with --account")
    if pool.partitions and partition not in pool.partitions:
        raise Refused(f"pool {options.pool} serves the partitions {', '.join(pool.partitions)}, and not {partition}")
    if options.layout == "per-node" and nodes > MOST_RANKS:
        raise Refused(f"the per-node layout serves up to {MOST_RANKS} nodes, and the job has {nodes}: use `shared`")


def grown_size(size: int, used: int, limit: int) -> int:
    """No checkpoint so far was larger than all that is stored, so the next fits while half is free."""
    while used > 0.4 * size and 0 < size < limit:
        size = min(2 * size, limit)
    return size


def copy_destination(pattern: str, label: str, job: int, name: str, directory: str) -> str:
    """Fills in `%j`, `%A`, `%a` and `%x`. Array tasks that would share a directory each get one inside it."""
    array, _, task = label.partition("_")
    fields = {"%": "%", "j": str(job), "A": array, "a": task, "x": name.replace("/", "_")}
    path = posixpath.join(directory, re.sub(r"%([%jAax])", lambda match: fields[match[1]], pattern))
    return posixpath.join(path, label) if task and not re.search(r"%[ja]", pattern.replace("%%", "")) else path


def _list(text: str, example: str) -> tuple[str, ...]:
    items = tuple(dict.fromkeys(item.strip() for item in text.split(",") if item.strip()))
    if not 0 < len(items) <= MOST_ITEMS:
        raise Refused(f"give 1 to {MOST_ITEMS} items with commas between them, such as {example}")
    return items


def _glob(text: str) -> str:
    if len(text) > LONGEST_GLOB:
        raise Refused(f"a glob has {len(text)} characters: shorten it to {LONGEST_GLOB}, such as with `*`")
    return text


def _when(text: str) -> dict[str, Any]:
    kind, _, glob = text.partition(":")
    kind = kind.lower()
    if not (glob.strip("./* ") if kind == "marker" else kind in ("settled", "request") and not glob):
        raise Refused(f"{text!r} is none of settled, request and marker:GLOB, such as marker:*.done")
    return {"when": kind, "marker": _glob(glob.strip())}


def _layout(text: str) -> dict[str, Any]:
    layout = text.lower().replace("_", "-")
    if layout not in ("shared", "per-node"):
        raise Refused(f"{text!r} is neither shared nor per-node")
    return {"layout": layout}


def _directory(text: str) -> str:
    if re.search(r"^~|\$[A-Za-z_{]", text):
        raise Refused(f"Slurm expands neither `~` nor variables in {text!r}: write the path out, such as /data/run-%j")
    return text


def _period(text: str) -> int:
    if parse_time(text) < SHORTEST_PERIOD:
        raise Refused(f"{text!r} is too often: give {SHORTEST_PERIOD}s or more, such as 30m")
    return parse_time(text)


def _partitions(text: str, known: Collection[str] | None) -> tuple[str, ...]:
    if text.lower() == "none":
        return ()
    names = _list(text, "spare,backup")
    for name in names:
        if known is not None and name not in known:
            raise Refused(f"there is no partition {name!r}: give `none`, or a list such as {','.join(list(known)[:8])}")
    return names


def _name(text: str) -> str:
    if not NAME.fullmatch(text):
        raise Refused(
            f"{text!r} is not a name: start with a letter, and use up to 64 letters, digits "
            "and `_.+-`, such as my-model"
        )
    return text
