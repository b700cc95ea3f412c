"""`sckpt ls` and `sckpt get`"""

import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

import click

from checkpoint_pool.cli import output
from checkpoint_pool.cli.arguments import complete_ref, json_option, ref_and_path
from checkpoint_pool.errors import Refused
from checkpoint_pool.model.manifest import Entry, Manifest, shown
from checkpoint_pool.model.reports import CheckpointReport
from checkpoint_pool.model.text import printable
from checkpoint_pool.rpc import local
from checkpoint_pool.rpc.user_calls import Fetch

_KINDS = {"file": stat.S_IFREG, "directory": stat.S_IFDIR, "symlink": stat.S_IFLNK, "fifo": stat.S_IFIFO}

_source = click.argument("source", metavar="REF[:PATH]", shell_complete=complete_ref)


def _offer(store: local.Conversation) -> tuple[CheckpointReport, Manifest]:
    checkpoint, remark = store.receive(CheckpointReport), store.receive(str)
    if remark:
        click.echo(f"sckpt: {printable(remark)}", err=True)
    return checkpoint, Manifest.decode(store.receive_blob())


@click.command()
@_source
@click.option("-R", "--recursive", is_flag=True, help="List everything below PATH.")
@json_option
def ls(source: str, recursive: bool, as_json: bool) -> None:
    """List the files in a checkpoint."""
    with local.converse(Fetch(*ref_and_path(source), children_only=not recursive)) as store:
        entries = _offer(store)[1].entries
    if as_json:
        return output.print_json([_described(each) for each in entries])
    return output.print_table(
        ("MODE", "BYTES", "MODIFIED", "PATH"),
        (
            (
                *(stat.filemode(_KINDS[each.kind] | each.mode), each.size, output.moment(each.mtime_ns / 1e9)),
                shown(each.path) + (f" -> {shown(each.target)}" if each.target else ""),
            )
            for each in entries
        ),
    )


def _described(entry: Entry) -> dict[str, object]:
    return {
        "path": entry.path.decode(errors="backslashreplace"),
        "kind": entry.kind,
        "mode": entry.mode,
        "size": entry.size,
        "modified": entry.mtime_ns / 1e9,
        "target": entry.target.decode(errors="backslashreplace"),
    }


@click.command()
@_source
@click.argument("destination", metavar="DEST", type=click.Path())
@click.option("--overwrite", is_flag=True, help="Replace files that are in the way.")
@click.option("--backup", is_flag=True, help="Keep files that are in the way as NAME.~1~.")
@json_option
def get(source: str, destination: str, overwrite: bool, backup: bool, as_json: bool) -> None:
    """Copy a checkpoint, or a part of it, to DEST.

    Checks every checksum. After an interruption, the same command goes on where it stopped.
    """
    from checkpoint_pool.trees.receiving import Download

    if overwrite and backup:
        raise Refused("give either --overwrite or --backup")
    existing: Literal["refuse", "overwrite", "backup"] = "backup" if backup else "overwrite" if overwrite else "refuse"
    ref, path = ref_and_path(source)
    with local.converse(Fetch(ref, path)) as store:
        checkpoint, manifest = _offer(store)
        download = Download(manifest, path, destination, existing)
        store.send_blob(download.plan())
        store.receive(type(None))
        with _progress(checkpoint.ref, download.total) as advance:
            download.receive(store.stream, advance)
    facts = {"ref": checkpoint.ref, "files": manifest.files, "size": manifest.size, "fetched": download.total}
    if as_json:
        return output.print_json(facts)
    where = printable(destination)
    return click.echo(f"{checkpoint.ref}: {manifest.files} files, {output.size(manifest.size)}, in {where}", err=True)


@contextmanager
def _progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    if not sys.stderr.isatty():
        yield lambda count: None
        return
    from rich import progress
    from rich.console import Console

    columns = (progress.BarColumn(), progress.DownloadColumn(binary_units=True), progress.TransferSpeedColumn())
    with progress.Progress(
        title, *columns, progress.TimeRemainingColumn(), console=Console(stderr=True), transient=True
    ) as bar:
        task = bar.add_task(title, total=total)
        yield lambda count: bar.advance(task, count)
