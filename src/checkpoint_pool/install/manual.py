"""Man pages, made from the commands' own help."""

import inspect
from collections.abc import Iterator
from pathlib import Path

import click

FOLDER = Path("/usr/local/share/man")
PATTERNS = {"man1": ("sckpt.1", "sckpt-*.1"), "man5": ("checkpoint-pool.yaml.5",)}


def pages(sckpt: click.Command, example: str) -> dict[Path, bytes]:
    """`example` is a configuration file."""
    top = click.Context(sckpt, info_name="sckpt")
    index = [".SH COMMANDS"]
    made = {}
    for command in _below(top):
        name = f"sckpt-{command.info_name}"
        index += [".TP", f".BR {_escaped(name)} (1)", _summary(command)]
        made[f"man1/{name}.1"] = [*_page(name, command), *_sections(command), ".SH SEE ALSO", ".BR sckpt (1)"]
    made["man1/sckpt.1"] = [*_page("sckpt", top), *index, ".SH SEE ALSO", ".BR checkpoint\\-pool.yaml (5)"]
    made["man5/checkpoint-pool.yaml.5"] = [
        *_head("checkpoint-pool.yaml", 5, "Configuration of slurm\\-checkpoint\\-pool"),
        ".SH DESCRIPTION",
        _escaped("/etc/slurm/checkpoint-pool.yaml is the same on every host."),
        "Every key is described in docs/configuration.md in the project's source.",
        *(".SH EXAMPLE", ".nf", *map(_escaped, example.splitlines()), ".fi", ".SH SEE ALSO", ".BR sckpt (1)"),
    ]
    return {FOLDER / path: "".join(f"{line}\n" for line in lines).encode() for path, lines in made.items()}


def _below(context: click.Context) -> Iterator[click.Context]:
    if isinstance(group := context.command, click.Group):
        for name in group.list_commands(context):
            if (command := group.get_command(context, name)) and not command.hidden:
                yield click.Context(command, context, info_name=name)


def _head(name: str, section: int, summary: str) -> list[str]:
    title = f'.TH {name.upper()} {section} "" slurm-checkpoint-pool'
    return [title, ".nh", ".ad l", ".SH NAME", f"{_escaped(name)} \\- {summary}"]


def _page(name: str, context: click.Context) -> list[str]:
    options = _options(context)
    return [
        *_head(name, 1, _summary(context)),
        *(".SH SYNOPSIS", _usage(context), ".SH DESCRIPTION", *_description(context)),
        *([".SH OPTIONS", *options] if options else []),
    ]


def _sections(context: click.Context) -> Iterator[str]:
    for command in _below(context):
        yield f".SH {_escaped(command.command_path.removeprefix('sckpt ').upper())}"
        yield from (_usage(command), ".PP", *_description(command), *_options(command), *_sections(command))


def _summary(context: click.Context) -> str:
    return _escaped(context.command.get_short_help_str(200))


def _usage(context: click.Context) -> str:
    pieces = " ".join(context.command.collect_usage_pieces(context))
    return f"\\fB{_escaped(context.command_path)}\\fR {_escaped(pieces)}"


def _description(context: click.Context) -> list[str]:
    lines: list[str] = []
    for paragraph in inspect.cleandoc(context.command.help or "").partition("\f")[0].split("\n\n"):
        text = [_escaped(line) for line in paragraph.splitlines() if line.strip() != "\b"]
        lines += [".PP", *([".nf", *text, ".fi"] if "\b" in paragraph else text)]
    return lines[1:]


def _options(context: click.Context) -> list[str]:
    records = (each.get_help_record(context) for each in context.command.params if isinstance(each, click.Option))
    return [
        line for flags, text in filter(None, records) for line in (".TP", f"\\fB{_escaped(flags)}\\fR", _escaped(text))
    ]


def _escaped(text: str) -> str:
    for plain, escape in (("\\", "\\e"), ("-", "\\-"), ("'", "\\(aq"), ("`", "\\(ga")):
        text = text.replace(plain, escape)
    text = "".join(each if each.isascii() else f"\\[u{ord(each):04X}]" for each in text)
    return f"\\&{text}" if text.startswith(".") or not text else text
