"""`sckpt install` and `sckpt uninstall`, on images in temporary folders."""

import glob
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from checkpoint_pool.adapters import commands
from checkpoint_pool.cli.group import sckpt
from checkpoint_pool.install import settings
from checkpoint_pool.install.files import filled
from checkpoint_pool.install.root import Root
from checkpoint_pool.model import places
from checkpoint_pool.model.fabric import NQN_PREFIX

LIBRARY = "/usr/local/lib/checkpoint-pool"
HOOKS, CHAIN = f"{LIBRARY}/hooks", f"{LIBRARY}/chain"
PLAIN = [
    f"PrologSlurmctld={HOOKS}/prolog-slurmctld",
    f"EpilogSlurmctld={HOOKS}/epilog-slurmctld",
    f"Prolog={HOOKS}/prolog",
    f"Epilog={HOOKS}/epilog",
    "PrologFlags=Alloc,DeferBatch",
]
PROGRAMS = (
    "systemctl scontrol bash fsfreeze modprobe python3 true lvm dmsetup mkfs.xfs ss "
    "thin_check thin_delta thin_dump thin_ls thin_restore"
)
OLD, NEW = "0x160508", "0x180b05"


class Image:
    def __init__(self, folder):
        self.folder = folder
        for path in (*(f"/usr/bin/{name}" for name in PROGRAMS.split()), "/opt/e/bin/python", "/opt/e/bin/sckpt"):
            self.write(path, "", 0o755)
        self.write("/etc/slurm/checkpoint-pool.yaml", (places.shipped("etc") / "checkpoint-pool.yaml").read_text())
        self.write("/usr/include/slurm/spank.h", "")
        self.slurm()

    def __truediv__(self, path):
        return self.folder / path.lstrip("/")

    def write(self, path, text, mode=0o644):
        (self / path).parent.mkdir(parents=True, exist_ok=True)
        (self / path).write_text(text)
        (self / path).chmod(mode)

    def slurm(self, *lines, release=NEW):
        self.write("/etc/slurm/slurm.conf", "\n".join(["ClusterName=Site", *lines, ""]))
        self.write("/usr/include/slurm/slurm_version.h", f"#define SLURM_VERSION_NUMBER {release}\n")

    def run(self, command, *words, status=0):
        python = ["--python=/opt/e/bin/python"] if command == "install" else []
        done = CliRunner().invoke(sckpt, [command, f"--root={self.folder}", *python, *words], catch_exceptions=False)
        assert done.exit_code == status, done.output
        return done

    def files(self):
        return {
            f"/{path.relative_to(self.folder)}": os.readlink(path) if path.is_symlink() else path.read_bytes()
            for path in self.folder.rglob("*")
            if path.is_symlink() or path.is_file()
        }

    def matches(self, lines, key):
        """For each of the key's lines, the files that slurmd would run."""
        patterns = [line.partition("=")[2] for line in lines if line.startswith(f"{key}=")]
        return [sorted(f"/{path}" for path in glob.glob(each[1:], root_dir=self.folder)) for each in patterns]


@pytest.fixture
def image(tmp_path, monkeypatch):
    compiler = tmp_path / "cc"
    compiler.write_text('#!/bin/sh\nwhile [ "$1" != -o ]; do shift; done\necho built > "$2"\n')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    monkeypatch.setattr(os, "fsync", lambda _: None)
    monkeypatch.delenv("SLURM_CONF", raising=False)
    return Image(tmp_path / "image")


def test_a_site_without_hooks_gets_five_lines_and_an_image_without_a_key(image):
    done = image.run("install", "controller", "node", "store")
    assert done.stdout.splitlines() == PLAIN
    files = image.files()
    assert "/etc/slurm/checkpoint-pool.key" not in files
    assert files["/usr/local/bin/sckpt"] == "/opt/e/bin/sckpt"
    for unit in ("sckpt-agent.service", "sckpt-controller.service", "sckpt-store.service"):
        assert files[f"/etc/systemd/system/multi-user.target.wants/{unit}"] == f"/etc/systemd/system/{unit}"
        assert b"ExecStart=/opt/e/bin/python " in files[f"/etc/systemd/system/{unit}"]
    assert f'=="{NQN_PREFIX}*"'.encode() in files["/etc/udev/rules.d/12-checkpoint-pool.rules"]
    assert not [path for path, content in files.items() if str(image.folder) in str(content)]
    assert "need nfs-utils" in done.stderr


@pytest.mark.parametrize(
    ("before", "is_ours"),
    [("/opt/old/bin/sckpt", True), ("/opt/gone/bin/sckpt", True), ("/site/wrapper", False), ("/site/sckpt", False)],
)
def test_the_command_follows_a_new_environment_unless_it_is_the_sites_own(image, before, is_ours):
    for path in ("/opt/old/bin/sckpt", "/opt/old/bin/python3", "/site/wrapper", "/site/sckpt"):
        image.write(path, "", 0o755)
    (image / "/usr/local/bin").mkdir(parents=True)
    (image / "/usr/local/bin/sckpt").symlink_to(before)
    image.run("install", "node")
    assert image.files()["/usr/local/bin/sckpt"] == ("/opt/e/bin/sckpt" if is_ours else before)
    image.run("uninstall")
    assert image.files().get("/usr/local/bin/sckpt") == (None if is_ours else before)


@pytest.mark.parametrize("words", [["install", "controller", "node"], ["uninstall"]])
def test_a_dry_run_names_the_steps_of_the_real_one_and_a_second_run_has_none(image, words):
    if words == ["uninstall"]:
        image.run("install", "node")
    before = image.files()
    dry = image.run(*words, "--dry-run")
    assert image.files() == before
    real = image.run(*words)
    assert [line.removeprefix("would ") for line in dry.stderr.splitlines()] == real.stderr.splitlines()
    after = image.files()
    assert all(path in real.stderr for path in {*before, *after} if before.get(path) != after.get(path))
    assert image.run(*words).stderr.startswith("nothing to change\n")
    assert image.files() == after


SITES = [
    (NEW, "/site/pro.sh", [], [f"{HOOKS}/prolog", "/site/pro.sh"]),
    (OLD, "/site/pro.sh", [], [f"{CHAIN}/prolog/site/pro.sh"]),
    (OLD, "/site/*.sh", [], ["/site/*.sh"]),
    (NEW, "/site/[a-z]*", ["--canary"], ["/site/[a-z]*"]),
    (NEW, "/site/pro.sh", ["--canary"], ["/usr/[bl]*/true", "/site/pro.sh"]),
    (OLD, "/site/pro.sh", ["--canary"], ["/site/pro.s[h+]"]),
    (OLD, None, ["--canary"], ["/usr/[bl]*/true"]),
]


@pytest.mark.parametrize(("release", "hook", "options", "expected"), SITES)
def test_a_sites_prolog_is_joined(image, tmp_path, release, hook, options, expected):
    later = Image(tmp_path / "later")
    own = [f"Prolog={hook}"] if hook else []
    for each in (image, later):
        each.write("/site/pro.sh", "", 0o755)
    image.slurm(*own, release=release)
    lines = image.run("install", "node", *options).stdout.splitlines()
    assert [line for line in lines if line.startswith("Prolog=")] == [f"Prolog={value}" for value in expected]
    run = [path for paths in image.matches(lines, "Prolog") for path in paths]
    assert sum(f"{HOOKS}/prolog" in path + (image / path).read_text() for path in run) == 1

    later.slurm(*lines, release=release)
    if options:
        assert all(later.matches(lines, "Prolog") + later.matches(lines, "Epilog")), "a node without it would drain"
    assert later.run("install", "node").stdout.splitlines() == lines
    image.slurm(*lines, release=release)
    assert later.files() == image.files()

    assert image.run("uninstall").stdout.splitlines() == own
    assert all(found for key in ("Prolog", "Epilog", "PrologSlurmctld") for found in image.matches(lines, key))
    image.slurm(*own, release=release)
    image.run("uninstall")
    assert not (image / LIBRARY).exists()
    assert os.listdir(image / "/site") == ["pro.sh"] and not (image / "/usr/local/true").exists()


def test_hooks_and_flags_are_found_in_included_files(image):
    image.slurm("#Prolog=/no", "Include %c.conf", 'epilogslurmctld = "/site/my end" # why')
    image.write("/etc/slurm/site.conf", "PrologSlurmctld=/a\r\nPrologSlurmctld=/b PrologFlags=\\\r\nContain,alloc\r\n")
    assert image.run("install", "controller").stdout.splitlines() == [
        f"PrologSlurmctld={CHAIN}/prolog-slurmctld/a",
        f"PrologSlurmctld={CHAIN}/prolog-slurmctld/b",
        f'EpilogSlurmctld="{CHAIN}/epilog-slurmctld/site/my end"',
        *PLAIN[2:4],
        "PrologFlags=Contain,alloc,DeferBatch",
    ]


def test_a_hook_that_our_line_hides_on_an_old_slurm_is_chained(image):
    image.slurm("Prolog=/site/pro", *PLAIN, release=OLD)
    assert f"Prolog={CHAIN}/prolog/site/pro\n" in image.run("install", "node").stdout


def test_the_running_configuration_is_read_in_both_of_its_shapes():
    shown = settings.from_shown("Epilog     = /e\nEpilogSlurmctld = (null)\nProlog[0]  = /a\nProlog[1]  = /b c\n")
    assert shown.values == {"epilog": ["/e"], "prolog": ["/a", "/b c"]}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("Include gone.conf", "gone.conf, which is missing"),
        ("Include slurm.conf", "includes itself"),
        ("Prolog=/site/*/run", "cannot join Prolog=/site/*/run"),
        ("PrologSlurmctld=/../../../x", "plain absolute path"),
    ],
)
def test_a_site_that_cannot_be_joined_is_left_untouched(image, line, said):
    image.slurm(line, release=OLD)
    before = image.files()
    assert said in image.run("install", "node", status=1).stderr
    assert image.files() == before


@pytest.mark.parametrize(("role", "path"), [("store", "/usr/bin/thin_delta"), ("node", "/opt/e/bin/python")])
def test_what_the_image_lacks_is_named(image, role, path):
    (image / path).unlink()
    assert Path(path).name in image.run("install", role, status=1).stderr


def test_an_absolute_link_stays_inside_the_image(image, tmp_path):
    (outside := tmp_path / "outside").mkdir()
    (image / "/usr/local").symlink_to(outside)
    image.run("install", "node")
    assert not list(outside.iterdir())
    assert (image / f"{outside}/lib/checkpoint-pool/hooks/prolog").exists()


def test_a_configless_node_reads_the_cache_and_leaves_plugstack_to_the_controller(image):
    (image / "/etc/slurm/slurm.conf").unlink()
    image.write("/var/spool/conf-cache/slurm.conf", "Prolog=sent.sh\n")
    (image / "/run/slurm").mkdir(parents=True)
    (image / "/run/slurm/conf").symlink_to("/var/spool/conf-cache")
    done = image.run("install", "node")
    assert "Prolog=sent.sh\n" in done.stdout
    assert "gets plugstack.conf from slurmctld" in done.stderr
    assert not [path for path in image.files() if "plugstack" in path]

    image.slurm("SlurmctldParameters=enable_configless")
    image.run("install", "controller")
    assert (image / "/etc/slurm/plugstack.conf").read_text() == f"optional {LIBRARY}/checkpoint_pool.so\n"


def test_an_image_without_slurm_conf_takes_a_copy(image, tmp_path):
    (image / "/etc/slurm/slurm.conf").unlink()
    assert "--slurm-conf" in image.run("install", "node").stderr
    (tmp_path / "copy.conf").write_text("Epilog=/site/end\n")
    assert "Epilog=/site/end\n" in image.run("install", "node", f"--slurm-conf={tmp_path}/copy.conf").stdout
    image.run("uninstall")
    assert (image / f"{HOOKS}/prolog").exists()


def test_uninstall_leaves_the_data_and_the_sites_files_as_they_were(image):
    for path in ("etc/slurm/checkpoint-pool.key", "var/lib/checkpoint-pool/catalogue.sqlite", "etc/enroot/hooks.d/x"):
        image.write(path, "kept")
    image.write("/etc/slurm/plugstack.conf", "required pyxis.so")
    before = image.files()
    image.run("install", "controller", "login", "node", "store")
    assert "All data is kept" in image.run("uninstall").stderr
    assert image.files() == before


@pytest.mark.parametrize(
    "path", ["/run/checkpoint-pool/records/job7", f"/sys/kernel/config/nvmet/subsystems/{NQN_PREFIX}job7/attr_serial"]
)
def test_uninstall_refuses_while_a_job_has_a_volume(image, path):
    image.run("install", "node", "store")
    image.write(path, "")
    image.write("/sys/kernel/config/nvmet/subsystems/nqn.other/attr_serial", "")
    before = image.files()
    assert "still have volumes on this host (job7)" in image.run("uninstall", status=1).stderr
    assert image.files() == before


def test_nfs_units_are_placed_on_nodes_and_not_enabled(image, tmp_path, monkeypatch):
    shutil.copytree(places.shipped("hooks").parent, tmp_path / "shipped")
    (tmp_path / "shipped/etc/systemd/sckpt-nfs-test.service").write_text("[Service]\n")
    monkeypatch.setattr(places, "shipped", lambda folder: tmp_path / "shipped" / folder)
    for words, expected in ((["install", "login"], 0), (["install", "node"], 1), (["uninstall"], 0)):
        image.run(*words)
        assert sum("sckpt-nfs-test" in path for path in image.files()) == expected


@pytest.mark.skipif(not (shutil.which("cc") and Path("/usr/include/slurm/spank.h").exists()), reason="no cc or headers")
def test_the_shim_is_built_for_the_images_slurm(image, monkeypatch):
    monkeypatch.delenv("CC")
    shutil.copytree("/usr/include/slurm", image / "/usr/include/slurm", dirs_exist_ok=True)
    version = image / "/usr/include/slurm/slurm_version.h"
    version.write_text("#define SLURM_VERSION_NUMBER 0x63057b\n")
    image.run("install", "login")
    assert (image / f"{LIBRARY}/checkpoint_pool.slurm").read_text() == "99.05"
    assert (0x63057B).to_bytes(4, sys.byteorder) in (image / f"{LIBRARY}/checkpoint_pool.so").read_bytes()


@pytest.mark.skipif(not shutil.which("groff"), reason="no groff")
def test_every_command_has_a_man_page_that_formats_cleanly(image):
    image.run("install", "store")
    pages = sorted((image / "/usr/local/share/man").glob("*/*"))
    assert {f"sckpt-{name}.1" for name in sckpt.list_commands(None)} < {page.name for page in pages}
    done = subprocess.run(["groff", "-man", "-ww", "-Tascii", "-P-cbou", *pages], capture_output=True, text=True)
    assert done.stderr == ""
    assert "--dry-run" in done.stdout and "sckpt pool create" in done.stdout


class TestLiveHost:
    """Which commands are chosen. The lab shows that they work."""

    @pytest.fixture
    def host(self, image, monkeypatch):
        image.ran, image.failing, image.shown = [], set(), "ClusterName = site"

        async def run(*words, **_):
            image.ran.append(" ".join(words))
            if words[1] in image.failing:
                raise commands.CommandFailed(words[0], "no")
            if "py_compile" in words:
                image.write(f"{LIBRARY}/python/checkpoint_pool/__pycache__/hooks.pyc", "")
            if "-o" in words:
                Path(words[words.index("-o") + 1]).touch()
            return image.shown

        monkeypatch.setattr(commands, "run", run)
        monkeypatch.setattr(Root, "of", lambda folder: Root(folder, live=True))
        image.run("install", "controller", "node")
        return image

    def restarts(self, host, *options):
        host.ran.clear()
        said = host.run("install", "node", *options).stderr
        assert said.startswith("nothing to change") != ("restart" in said)
        return "systemctl restart sckpt-agent.service" in host.ran

    def test_a_service_is_restarted_only_when_it_is_stale_or_stopped(self, host):
        assert (host / "/etc/slurm/checkpoint-pool.key").stat().st_mode & 0o777 == 0o600
        assert not self.restarts(host)
        with open(host / "/etc/slurm/checkpoint-pool.yaml", "a") as file:
            file.write("warn_after: 3h\n")
        assert [self.restarts(host, "--dry-run"), self.restarts(host), self.restarts(host)] == [False, True, False]
        host.failing = {"is-active"}
        assert self.restarts(host)

    def test_hooks_stay_until_slurmctld_is_known_to_run_without_them(self, host):
        host.write("/run/checkpoint-pool/agent.lock", "")
        host.failing = {"show"}
        assert "slurmctld does not answer" in host.run("uninstall").stderr
        assert "systemctl stop sckpt-agent.service sckpt-controller.service sckpt-nfs.service" in host.ran
        assert len(os.listdir(host / HOOKS)) == 4 and not (host / "/run/checkpoint-pool").exists()
        host.failing, host.shown = set(), f"Epilog[0] = {HOOKS}/epilog"
        host.run("uninstall")
        assert os.listdir(host / HOOKS) == ["epilog"]
        host.shown = "ClusterName = site"
        host.run("uninstall")
        assert not (host / LIBRARY).exists()


class TestChain:
    @pytest.fixture
    def chain(self, tmp_path):
        def run(site, **environment):
            values = {"PYTHON": sys.executable, "OURS": str(tmp_path / "ours"), "SITE": str(site)}
            script(tmp_path / "chain", filled(places.shipped("hooks") / "chain", values).decode())
            return subprocess.run([tmp_path / "chain"], env=environment, capture_output=True, text=True)

        script(tmp_path / "ours", f"#!/bin/sh\n: > {tmp_path}/ran; exit 9")
        return run

    @pytest.mark.parametrize("pool", [{}, {"SPANK_CHECKPOINT_POOL": "fast"}])
    def test_the_sites_hook_gets_the_very_same_environment(self, chain, tmp_path, pool):
        environment = {"SLURM_JOB_ID": "0", "odd.name": "a=b c", **pool}
        done = chain(shutil.which("env"), **environment)
        assert done.stdout.splitlines() == [f"{name}={value}" for name, value in environment.items()]
        assert (done.returncode, (tmp_path / "ran").exists()) == (0, bool(pool))

    @pytest.mark.parametrize(("end", "status"), [("exit 3", 3), ("kill -PIPE $$", -signal.SIGPIPE)])
    def test_its_end_and_output_are_kept_even_without_our_hook(self, chain, tmp_path, end, status):
        (tmp_path / "ours").unlink()
        done = chain(script(tmp_path / "site", f"#!/bin/sh\necho out; echo err >&2; {end}"), SPANK_CHECKPOINT_POOL="x")
        assert (done.returncode, done.stdout, done.stderr) == (status, "out\n", "err\n")


def script(path, text, mode=0o755):
    path.write_text(text)
    path.chmod(mode)
    return path


@pytest.mark.parametrize("name", ["prolog", "epilog"])
def test_a_stub_runs_the_hook_for_its_moment_and_never_fails(image, tmp_path, name):
    image.run("install", "node", "--canary")
    stub = script(tmp_path / "stub", (image / "/usr/local/true").read_text().replace(HOOKS, str(tmp_path)))

    def run():
        done = subprocess.run([stub], env={"SLURM_SCRIPT_CONTEXT": f"{name}_slurmd"}, capture_output=True, text=True)
        return done.returncode, done.stdout + done.stderr

    assert run() == (0, "")
    script(tmp_path / name, "#!/bin/sh\necho ran; exit 1")
    assert run() == (0, "ran\n")
