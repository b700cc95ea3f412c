"""What users and administrators write: options, refs, globs, scripts and the configuration."""

import fnmatch
from contextlib import suppress

import pytest
from hypothesis import strategies as st
from msgspec import json
from unit.fuzzing import fuzz, mutated

from checkpoint_pool import config
from checkpoint_pool.adapters import journal
from checkpoint_pool.agent.submissions import option_values
from checkpoint_pool.cli.arguments import ref_and_path
from checkpoint_pool.config import Config, Pool, Store
from checkpoint_pool.errors import Refused
from checkpoint_pool.model import document, hostlist, sbatch, units
from checkpoint_pool.model.hook import HookEnvironment
from checkpoint_pool.model.limits import LONGEST_VALUE, MOST_HOSTS
from checkpoint_pool.model.options import Options, parse_keep, parse_signal
from checkpoint_pool.model.ref import parse_ref
from checkpoint_pool.model.text import printable
from checkpoint_pool.rules import admission, applications
from checkpoint_pool.rules.globs import Globs

CONFIG = Config(("head",), {"store1": Store({"a": "192.0.2.11"})}, {"fast": Pool(("store1",))})
VALUES = {
    "size": "1.5TiB",
    "keep": "last=5,every=1h30m",
    "expire": "1-2:03:04",
    "when": "marker:a/**/[a-z]*.done",
    "ignore": "tmp/*,[!a]?,$CHECKPOINT_DIR/b",
    "signal": "B:SIGUSR1@120",
    "every": "30m",
    "partitions": "spare,main",
    "retry": "3",
    "name": "my-model",
    "from": "812_7@3",
    "copy-to": "out/%x-%j%%",
    "layout": "per-node",
}
SCALARS = {
    units.parse_size: lambda size: size >= 0,
    units.parse_time: lambda seconds: seconds > 0,
    units.parse_count: lambda count: count >= 0,
    units.parse_share: lambda share: 0 <= share <= 1,
    units.parse_ratio: lambda ratio: ratio > 0,
    parse_keep: lambda keep: parse_keep(str(keep)) == keep,
    parse_ref: lambda ref: parse_ref(str(ref)) == ref == json.decode(json.encode(ref), type=type(ref)),
    parse_signal: lambda signal: parse_signal(f"{'B:' * signal.batch}{signal.name}@{signal.lead}") == signal,
    ref_and_path: lambda pair: parse_ref(str(pair[0])) == pair[0],
    config._parse_rate: lambda rate: rate > 0,
    config._parse_latency: lambda seconds: seconds > 0,
    config._parse_port: lambda port: 0 < port < 65536,
    config._parse_address: lambda address: config._parse_address(address) == address,
    config._parse_thin_pool: lambda name: name.count("/") == 1,
    config._parse_command: lambda command: isinstance(command, str),
}
YAML = b"""
controllers: [head]
stores: {s1: &s {fabrics: {a: "2001:db8::1"}, port: 7471}, s2: {<<: [*s], host: b}}
pools:
  fast:
    stores: s1,s2
    keep: last=2,every=1h
    alternates: {main: [spare, {partition: x, time_limit: 1h}]}
"""
HOOK = {
    "SLURM_JOB_ID": "820",
    "SLURM_ARRAY_JOB_ID": "812",
    "SLURM_ARRAY_TASK_ID": "7",
    "SLURM_JOB_UID": "1001",
    "SLURM_JOB_GID": "100",
    "SLURM_JOB_RESTART_COUNT": "1",
    "SLURM_JOB_NODELIST": "n[1-2]",
    "SPANK_CHECKPOINT_TOKEN": "ab",
}


@fuzz(text=mutated(*VALUES.values(), "80%", "20:1", "500M/s", "2ms", "::1", "vg/thin", "a@1:b"), examples=150)
def test_a_scalar_is_read_or_refused(text):
    for parse, holds in SCALARS.items():
        try:
            value = parse(text)
        except Refused:
            continue
        assert holds(value)


@fuzz(size=st.integers(0, 1 << 60), seconds=st.integers(1, 3650 * units.DAY))
def test_what_is_shown_can_be_typed(size, seconds):
    assert units.parse_size(units.show_size(size)) == pytest.approx(size, rel=0.051)
    assert units.parse_time(units.show_time(seconds)) == pytest.approx(seconds, rel=0.051)


@fuzz(pair=st.one_of(st.tuples(st.just(name), mutated(value)) for name, value in VALUES.items()), examples=120)
def test_options_that_are_admitted_can_be_stored_and_used(pair):
    with suppress(Refused):
        options = admission.admit(VALUES | {"pool": "fast", pair[0]: pair[1][:LONGEST_VALUE]}, CONFIG, None)
        assert json.decode(json.encode(options), type=Options) == options
        assert admission.copy_destination(options.copy_to, "812_7", 820, "a/b", "/home").startswith("/")
        globs = Globs([options.marker, *options.ignore])
        assert globs.covers("a/b/c.done") or not globs.names("a/b/c.done")


@fuzz(request=mutated(b"1\0pool\0fast\0size\0001G\0"))
def test_a_submission_is_read_or_refused(request):
    with suppress(Refused):
        assert admission.admit(option_values(request), CONFIG, None).pool == "fast"


def matches(glob, parts):
    if not glob:
        return not parts
    if glob[0] == "**":
        return any(matches(glob[1:], parts[at:]) for at in range(len(parts) + 1))
    return bool(parts) and fnmatch.fnmatchcase(parts[0], glob[0]) and matches(glob[1:], parts[1:])


@fuzz(
    glob=st.lists(st.sampled_from(["a", "b", "*", "**", "[!a]*"]), min_size=1, max_size=4),
    parts=st.lists(st.sampled_from(["a", "b", "ab"]), min_size=1, max_size=5),
    examples=100,
)
def test_globs_agree_with_their_definition(glob, parts):
    named = [any(matches(glob, parts[start:end]) for start in range(end)) for end in range(1, len(parts) + 1)]
    globs, path = Globs(["/".join(glob)]), "/".join(parts)
    assert (globs.names(path), globs.covers(path)) == (named[-1], any(named))


@fuzz(text=mutated("gpu[01-04,07],login", "r[1-2]n[1-3]", pieces=["[1-9]", "[1-9999999999]", "99"]), examples=80)
def test_a_host_list_is_bounded_or_refused(text):
    with suppress(Refused):
        hosts = hostlist.expand(text)
        assert len(hosts) <= MOST_HOSTS and hostlist.expand(",".join(hosts[:100])) == hosts[:100]


@fuzz(spans=st.lists(st.tuples(st.integers(0, 1200), st.integers(0, 20), st.integers(1, 4)), min_size=1, max_size=4))
def test_a_host_list_keeps_order_and_padding(spans):
    text = ",".join(f"{first:0{width}}-{first + more:0{width}}" for first, more, width in spans)
    expected = [f"n{first + step:0{width}}x" for first, more, width in spans for step in range(more + 1)]
    assert hostlist.expand(f"n[{text}]x,last") == (*expected, "last")


@fuzz(name=st.sampled_from(list(HOOK)), value=st.none() | mutated("1", "n[1-2]"), examples=50)
def test_a_hooks_environment_is_read_or_refused(name, value):
    with suppress(Refused):
        claim = HookEnvironment({key: each for key, each in (HOOK | {name: value}).items() if each is not None}).claim
        assert claim.identity.replace(".", "").isalnum() and claim.identity.isascii()


@fuzz(script=mutated("#!/bin/sh\n#SBATCH -p a # b\n#SBATCH --partition='c'\n", pieces=["#SBATCH ", "-p", "\n#SBATCH"]))
def test_the_command_line_wins_over_any_script(script):
    assert (sbatch.option([], script, "partition", "p") or "") in script
    assert sbatch.option(["job", "--partition=x"], script, "partition", "p") == "x"


@fuzz(text=mutated("job 812_7, series k1: state_prev.cpt.bak", pieces=[".bak", "~", "\x1b"]))
def test_any_text_is_safe_to_show_and_to_file(text):
    assert printable(text).isprintable()
    assert all(value in text for _, value in journal.subject(text))
    assert not applications.is_backup(text, text)


@fuzz(data=mutated(YAML, pieces=[b"*s", b"&s ", b"<<: ", b"{", b"}", b"!!set ", b"? ", b"\t", b"---\n"]), examples=60)
def test_a_configuration_is_read_or_refused(data):
    with suppress(Refused):
        read = document.read(data[:3000], Config)
        assert set(read.serving_stores) <= read.stores.keys()
