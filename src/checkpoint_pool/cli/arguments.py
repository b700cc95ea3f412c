"""The arguments and options that commands share."""

import os
from contextlib import suppress

import click
from click.shell_completion import CompletionItem

from checkpoint_pool.errors import Failure
from checkpoint_pool.model import places
from checkpoint_pool.model.ref import Ref, parse_ref
from checkpoint_pool.rpc import local
from checkpoint_pool.rpc.user_calls import ListAll, ListCheckpoints

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def complete_ref(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[CompletionItem]:
    refs = []
    with suppress(Failure):
        title, at, _ = incomplete.partition("@")
        if places.AGENT_SOCKET.exists() and at:
            refs = [f"{title}@{each.number}" for each in local.ask(ListCheckpoints(parse_ref(title)))]
        elif places.AGENT_SOCKET.exists():
            refs = [each.ref for each in local.ask(ListAll()).series]
    return [CompletionItem(ref) for ref in refs if ref.startswith(incomplete)]


ref_argument = click.argument("ref", shell_complete=complete_ref)


def ref_and_path(text: str) -> tuple[Ref, bytes]:
    ref, _, path = text.partition(":")
    return parse_ref(ref), os.fsencode(path)
