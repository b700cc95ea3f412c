"""`sckpt doctor`"""

import pwd
import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from checkpoint_pool.cli import output
from checkpoint_pool.cli.arguments import json_option
from checkpoint_pool.cli.services import require_root
from checkpoint_pool.errors import Refused
from checkpoint_pool.model.checkup import Finding
from checkpoint_pool.model.text import printable
from checkpoint_pool.model.units import MIB, parse_size, parse_time, show_size

if TYPE_CHECKING:
    from checkpoint_pool.doctor.acceptance import Measurement

_MOST_HOSTS = 8


@click.command()
@click.argument("sbatch_options", metavar="[-- SBATCH_OPTION...]", nargs=-1)
@click.option("--fio", is_flag=True, help="Measure a volume against the configuration's `acceptance` instead.")
@click.option("--pool", "pools", multiple=True, metavar="NAME", help="With --fio: only this pool. May be repeated.")
@click.option("--user", default="root", show_default=True, metavar="NAME", help="With --fio: who owns the job.")
@click.option("--size", default="4G", show_default=True, metavar="SIZE", help="With --fio: how much to write.")
@click.option("--timeout", default="10m", show_default=True, metavar="TIME", help="With --fio: for each job.")
@json_option
def doctor(
    sbatch_options: tuple[str, ...],
    fio: bool,
    pools: tuple[str, ...],
    user: str,
    size: str,
    timeout: str,
    as_json: bool,
) -> None:
    """Check the whole cluster, and say how to mend what is wrong.

    Exits with 0 if all is well, and otherwise with 1.
    """
    import asyncio

    from checkpoint_pool.doctor.checks import check

    if not fio and (pools or sbatch_options):
        raise click.UsageError("--pool and options for sbatch go with --fio")
    require_root()
    if fio:
        results = _measure(pools, user, parse_size(size), parse_time(timeout), sbatch_options)
        findings = [finding for each in results for finding in each.findings]
        report: dict[str, object] = {"measurements": results}
        if not as_json:
            _print_speeds(results)
    else:
        checkup = asyncio.run(check())
        findings, report = checkup.findings, {"hosts": checkup.hosts}
        if not as_json:
            click.echo(printable(f"Examined {_listed(checkup.hosts)}."))
    if as_json:
        output.print_json({"ok": not findings, **report, "findings": findings})
    else:
        _print_findings(findings)
    sys.exit(1 if findings else 0)


def _measure(pools: Sequence[str], user: str, size: int, limit: int, options: Sequence[str]) -> list[Measurement]:
    import asyncio

    from checkpoint_pool import config
    from checkpoint_pool.adapters.commands import User
    from checkpoint_pool.adapters.slurm import Slurm
    from checkpoint_pool.doctor.acceptance import measure
    from checkpoint_pool.drill.exercise import Drill
    from checkpoint_pool.rpc import local
    from checkpoint_pool.rpc.user_calls import Pools

    try:
        account = pwd.getpwnam(user)
    except KeyError:
        raise Refused(f"there is no user {user!r}: give an account that may run jobs") from None
    if size < MIB:
        raise Refused("--size is too small: give 1M or more")
    settings = config.load()
    for name in pools:
        settings.pool(name)
    local.ask(Pools())  # Without an agent here, a job could be neither read nor removed.
    if settings.acceptance == config.Acceptance(clock_skew=settings.acceptance.clock_skew):
        click.echo("sckpt: the configuration has no thresholds under `acceptance`, so any speed passes", err=True)
    drill = Drill(settings, User(account.pw_uid, account.pw_gid), limit, options, Slurm())

    async def run() -> list[Measurement]:
        return [await measure(drill, name, size) for name in pools or settings.pools]

    return asyncio.run(run())


def _print_speeds(results: Sequence[Measurement]) -> None:
    output.print_table(
        ("POOL", "NODE", "STORE", "WRITE", "READ", "WRITE P50", "WRITE P99", "READ P50", "READ P99"),
        (
            (
                *(each.pool, each.node, each.store),
                *(f"{show_size(rate)}/s" for rate in (speed.write, speed.read)),
                *(
                    f"{took * 1000:.3f} ms"
                    for took in (speed.write_p50, speed.write_p99, speed.read_p50, speed.read_p99)
                ),
            )
            for each in results
            if (speed := each.speed)
        ),
    )


def _listed(hosts: Sequence[str]) -> str:
    more = f" and {len(hosts) - _MOST_HOSTS} more" if len(hosts) > _MOST_HOSTS else ""
    return ", ".join(hosts[:_MOST_HOSTS]) + more


def _print_findings(findings: Sequence[Finding]) -> None:
    for each in findings:
        where = f" on {_listed(each.hosts)}" if each.hosts else ""
        click.echo("\n" + click.style(printable(f"{each.check}{where}: "), bold=True) + printable(each.problem))
        click.echo(f"  Fix: {printable(each.fix)}")
    click.echo(f"\n{len(findings)} to mend." if findings else "All is well.")
