"""`sckpt drill`"""

import pwd
import sys
from collections.abc import Sequence

import click

from checkpoint_pool.cli import output
from checkpoint_pool.cli.arguments import json_option
from checkpoint_pool.cli.services import require_root
from checkpoint_pool.drill.results import Result, Workload
from checkpoint_pool.errors import Refused
from checkpoint_pool.model.text import printable
from checkpoint_pool.model.units import parse_size, parse_time, show_size

_STAGES = ("resolve", "connect", "attach", "read", "integrity")
_LARGE_FILES = 4


@click.command()
@click.argument("sbatch_options", metavar="[-- SBATCH_OPTION...]", nargs=-1)
@click.option("--pool", "pools", multiple=True, metavar="NAME", help="Only this pool. May be repeated.")
@click.option("--user", default="root", show_default=True, metavar="NAME", help="Who owns the drill's jobs.")
@click.option("--large", default="256M", show_default=True, metavar="SIZE", help="Four large files together.")
@click.option("--small", default=2000, show_default=True, type=click.IntRange(1), help="How many 4 KiB files.")
@click.option("--timeout", default="10m", show_default=True, metavar="TIME", help="For each wait in the queue.")
@json_option
def drill(
    sbatch_options: tuple[str, ...],
    pools: tuple[str, ...],
    user: str,
    large: str,
    small: int,
    timeout: str,
    as_json: bool,
) -> None:
    """Prove recovery onto each alternate, with jobs of its own.

    Exits with 0 if all is well, 1 if a recovery failed, and 3 if all worked but a node or a path did not.
    """
    import asyncio

    from checkpoint_pool import config
    from checkpoint_pool.adapters.commands import User
    from checkpoint_pool.adapters.slurm import Slurm
    from checkpoint_pool.drill.exercise import Drill

    require_root()
    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise Refused(f"there is no user {user!r}: give an account that may run jobs") from None
    settings = config.load()
    workloads = [Workload("large", _LARGE_FILES, parse_size(large) // _LARGE_FILES), Workload("small", small, 4096)]
    exercise = Drill(settings, User(account.pw_uid, account.pw_gid), parse_time(timeout), sbatch_options, Slurm())

    async def run() -> list[Result]:
        results = []
        async for each in exercise.run(pools or list(settings.pools), workloads):
            if sys.stderr.isatty():
                click.echo(f"{_route(each)}, {each.workload.name} files: {each.verdict}", err=True)
            results.append(each)
        return results

    results = asyncio.run(run())
    if as_json:
        output.print_json(results)
    else:
        _print(results)
    verdicts = {each.verdict for each in results}
    sys.exit(1 if "failed" in verdicts else 3 if "degraded" in verdicts else 0)


def _route(result: Result) -> str:
    return f"{result.pool}: {result.partition}>{result.alternate}"


def _print(results: Sequence[Result]) -> None:
    output.print_table(
        ("ROUTE", "FILES", "VERDICT", "NODE", *map(str.upper, _STAGES), "RESTART", "COLD", "WARM", "FREE CPUS"),
        map(_row, results),
    )
    click.echo("\nTimes are seconds. COLD and WARM run from the requeue until the job has read its files.")
    remarks = [f"{_route(each)}: {finding}" for each in results for finding in each.findings] + [
        f"{_route(each)}: both partitions depend on {each.shared_store}, so this is no help when that fails"
        for each in results
        if each.shared_store
    ]
    for remark in dict.fromkeys(remarks):
        click.echo(printable(remark))


def _row(result: Result) -> list[object]:
    probe = max(result.probes, key=lambda each: (each.node == result.node, len(each.stages)), default=None)
    stages: dict[str, str] = {
        each.name: "failed" if each.error else f"{each.seconds:.2f}" for each in (probe.stages if probe else ())
    }
    return [
        *(_route(result), f"{result.workload.files} x {show_size(result.workload.file_size)}"),
        *(result.verdict, result.node or "-"),
        *(stages.get(name, "-") for name in _STAGES),
        *(each or "-" for each in (result.restart, result.useful_cold, result.useful_warm)),
        f"{result.free_cpus}/{result.cpus}",
    ]
