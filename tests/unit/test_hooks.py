"""The hooks and `save()`, which run on a node's or a user's own Python."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import checkpoint_pool
from checkpoint_pool import hooks
from checkpoint_pool.install.files import filled
from checkpoint_pool.model.hook import HookEnvironment

TEMPLATES = Path(__file__).parents[2] / "hooks"
PACKAGE = Path(checkpoint_pool.__file__).parent
HOOKS = ["prolog-slurmctld", "epilog-slurmctld", "prolog", "epilog"]
STANDALONE = [
    PACKAGE / "__init__.py",
    PACKAGE / "hooks.py",
    *(TEMPLATES / name for name in [*HOOKS, "verify", "chain"]),
]


@pytest.mark.parametrize("path", STANDALONE, ids=lambda path: path.name)
def test_it_needs_only_the_standard_library_of_python_3_9(path):
    nodes = list(ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))))
    imported = {name.name for node in nodes if isinstance(node, ast.Import) for name in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    assert imported <= {*sys.stdlib_module_names, "checkpoint_pool"}


def run(script, **environment):
    command = [sys.executable, "-IS", "-X", "importtime", script]
    done = subprocess.run(command, env={"SLURM_JOB_ID": "0", **environment}, capture_output=True, text=True)
    return done.returncode, done.stdout, [line.rpartition("|")[2].strip() for line in done.stderr.splitlines()]


def installed(name, library):
    (library / name).write_bytes(filled(TEMPLATES / name, {"LIBRARY": str(library)}))
    return library / name


@pytest.mark.parametrize("name", HOOKS)
def test_a_job_without_a_pool_leaves_a_hook_before_any_import(name, tmp_path):
    (tmp_path / "empty").touch()
    assert run(installed(name, tmp_path)) == (0, "", run(tmp_path / "empty")[2])


@pytest.mark.parametrize("name", HOOKS[:3])
def test_a_hook_exits_0_even_when_its_library_is_broken(name, tmp_path):
    (tmp_path / "python").mkdir()
    (tmp_path / "python" / "checkpoint_pool.py").write_text("print('loaded', flush=True)\nraise SystemExit(3)")
    assert run(installed(name, tmp_path), SPANK_CHECKPOINT_POOL="fast")[:2] == (0, "loaded\n")


def test_a_hook_says_when_it_asks_again(monkeypatch):
    repeats = []

    def request(path, op, deadline, environment):
        repeats.append(HookEnvironment(environment).is_repeat)
        if len(repeats) == 1:
            raise checkpoint_pool.Failure("it stopped")

    for name in ("SLURM_JOB_ID", "SLURM_JOB_UID", "SLURM_JOB_GID", "SCKPT_REPEAT"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setattr(hooks, "request", request)
    monkeypatch.setattr(hooks, "_log", print)
    hooks.prolog_slurmctld("scontrol")
    assert repeats == [False, True]


def test_save_outside_a_job_says_what_to_do(monkeypatch):
    monkeypatch.delenv("CHECKPOINT_DIR", raising=False)
    with pytest.raises(checkpoint_pool.Failure, match="Submit the job with --checkpoint-pool=NAME"):
        checkpoint_pool.save()


@pytest.mark.parametrize("named", [True, False], ids=["SLURM_CONF", "configless cache"])
def test_a_hook_gives_up_before_a_time_limit_in_an_included_file(named, tmp_path, monkeypatch):
    (tmp_path / "slurm.conf").write_text("ClusterName=Site\n#PrologTimeout=1\ninclude gone\nInclude %c.conf\n")
    (tmp_path / "site.conf").write_text("include slurm.conf\nKillWait=5 PrologEpilogTimeout=10\n")
    monkeypatch.delenv("SLURM_CONF", raising=False)
    if named:
        monkeypatch.setenv("SLURM_CONF", str(tmp_path / "slurm.conf"))
    else:
        monkeypatch.setattr(hooks, "_SLURM_CONFS", (str(tmp_path / "none"), str(tmp_path / "slurm.conf")))
    assert hooks._allowed(45) == 7


def test_a_hook_with_a_pool_and_save_import_nothing_slow(tmp_path):
    replies = [b'{"ok":"a@1"}\n', b'{"ok":null}\n']
    (tmp_path / "use").write_text(
        f"import sys; sys.path.insert(0, {str(PACKAGE.parent)!r})\n"
        "from checkpoint_pool import _as_json, _value_of, hooks\n"
        f"hooks._allowed(1); _as_json({{'a': 'b'}}); print(*map(_value_of, {replies}))"
    )
    status, said, modules = run(tmp_path / "use")
    assert (status, said) == (0, "a@1 None\n")
    assert not {"re", "json", "socket", "enum", "typing"} & set(modules)
