"""The shim under the address and undefined-behaviour sanitizers. Its files and its socket are in a test's folder."""

import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

HERE = Path(__file__).parent
# Without -no-pie, older sanitizers fail at random on kernels with more address randomisation.
FLAGS = "-std=gnu11 -g -O1 -no-pie -Wall -Werror -fsanitize=address,undefined -fno-sanitize-recover=all".split()
CAUGHT = 99
# The check for leaks needs ptrace, which containers often forbid.
SANITIZERS = {
    "ASAN_OPTIONS": f"exitcode={CAUGHT}:detect_leaks=0:detect_stack_use_after_return=1:strict_string_checks=1",
    "UBSAN_OPTIONS": f"exitcode={CAUGHT}",
}


@pytest.fixture(scope="session")
def harness(tmp_path_factory):
    program = tmp_path_factory.mktemp("shim") / "harness"
    sources = [HERE / "harness.c", HERE.parents[1] / "spank/checkpoint_pool.c"]
    subprocess.run(
        [os.environ.get("CC", "cc"), *FLAGS, '-DRUN="run"', '-DLIBRARY="lib"', "-o", program, *sources], check=True
    )
    return program


@pytest.fixture
def shim(harness, tmp_path, monkeypatch):
    """Runs a script of harness.c. The shim may go on or refuse, and nothing else."""
    monkeypatch.chdir(tmp_path)
    Path("run").mkdir()

    def run(context, *words, **environment):
        script = b"".join(os.fsencode(word) + b"\0" for word in ("init", *words))
        done = subprocess.run([harness, context], input=script, env=SANITIZERS | environment, capture_output=True)
        said = done.stderr.decode(errors="replace")
        assert done.returncode in (0, 1), said
        tables = {"C": {}, "J": {}, "E": {}}
        for entry in os.fsdecode(done.stdout).split("\0")[:-1]:
            name, _, value = entry[1:].partition("=")
            if name not in SANITIZERS:
                tables[entry[0]][name] = value
        return SimpleNamespace(
            refused=bool(done.returncode), said=said, hooks=tables["C"], job=tables["J"], own=tables["E"]
        )

    return run
