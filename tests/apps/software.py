"""Builds the applications for the lab's guests: one ext4 image, which they mount on /opt/apps."""

import shutil
from pathlib import Path

from checkpoint_pool.errors import Failure
from checkpoint_pool.lab import cache
from checkpoint_pool.lab.prerequisites import KEYRING
from checkpoint_pool.lab.programs import call
from checkpoint_pool.lab.progress import step

PREFIX = "/opt/apps"
STALL = "/opt/stall.so"
_LIBRARIES = f"{PREFIX}/usr/lib/x86_64-linux-gnu"
# What `module load` would set at a site.
ENVIRONMENT = {
    "PATH": f"{PREFIX}/bin:{PREFIX}/usr/bin:/usr/local/bin:/usr/bin",
    "LD_LIBRARY_PATH": f"{_LIBRARIES}:{PREFIX}/usr/lib:{_LIBRARIES}/blas:{_LIBRARIES}/lapack",
    "OMP_NUM_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "PYTHONUNBUFFERED": "1",
}

_REQUIREMENTS = Path(__file__).with_name("requirements.txt")
_PACKAGES = ("python3-torch", "gromacs", "libblas3", "liblapack3", "squashfs-tools")
_SITE_PACKAGES = "lib/python3.13/site-packages"
_UNUSED = (
    "usr/include usr/share/doc usr/share/javascript usr/share/man usr/lib/libtorch-test"
    " usr/lib/*/libLLVM* usr/lib/*/libamd* usr/lib/*/libgromacs_*"
)


def _download(stock, apt):
    """The packages that the guests lack, and Apptainer, which only Debian unstable has."""
    mirror = (stock.root / "etc/apt/sources.list").read_text().split()[1]
    for folder in ("lists/partial", "archives/partial", "empty"):
        (apt / folder).mkdir(parents=True)
    settings = {
        "Dir::Etc::SourceList": apt / "sources.list",
        "Dir::Etc::SourceParts": apt / "empty",
        "Dir::Etc::PreferencesParts": apt / "empty",
        "Dir::State::Lists": apt / "lists",
        "Dir::State::extended_states": apt / "extended_states",
        "Dir::State::status": stock.root / "var/lib/dpkg/status",
        "Dir::Cache": apt,
        "APT::Sandbox::User": "root",
    }
    apt_get = ["env", f"--chdir={apt}/archives", "apt-get", "--yes", *(f"-o{k}={v}" for k, v in settings.items())]

    def use(suite):
        (apt / "sources.list").write_text(f"deb [arch=amd64 signed-by={KEYRING}] {mirror} {suite} main\n")
        call(*apt_get, "update", "--error-on=any")

    use("trixie")
    call(*apt_get, "install", "--download-only", "--no-install-recommends", *_PACKAGES)
    # Updating the lists may empty the archive, as it does in Debian's container images.
    for package in apt.glob("archives/*.deb"):
        package.rename(apt / package.name)
    try:
        use("sid")
        call(*apt_get, "download", "apptainer")
    except Failure as error:
        print(f"Apptainer is left out, so its test will be skipped: {error}")
    return list(apt.rglob("*.deb"))


def _add_python(stock, root):
    """A virtual environment of Debian's Python, with Debian's PyTorch behind the packages from PyPI."""
    stock.python(
        *(stock.pip, "install", "--only-binary=:all:", "--no-user", "--no-deps", "--no-compile"),
        *(f"--target={root / _SITE_PACKAGES}", f"--requirement={_REQUIREMENTS}"),
    )
    (root / _SITE_PACKAGES / "debian.pth").write_text(f"{PREFIX}/usr/lib/python3/dist-packages\n")
    (root / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
    (root / "bin").mkdir()
    (root / "bin/python").symlink_to("/usr/bin/python3")
    # compile_dir reports the few templates that are not valid Python, and goes on.
    compile_all = "import compileall, sys; compileall.compile_dir(sys.argv[1], ddir=sys.argv[2], quiet=2)"
    stock.python("-c", compile_all, root, PREFIX)


def _add_container(stock, root):
    # Away from /usr, Apptainer and its starter each look for these two folders near their own files.
    for name in ("etc", "var"):
        for folder in ("usr", "usr/lib"):
            (root / folder / name).symlink_to(f"{PREFIX}/{name}")
    sandbox = root / "busybox"
    for folder in ("bin", "dev", "etc", "home", "proc", "sys", "tmp", "var/tmp"):
        (sandbox / folder).mkdir(parents=True)
    for name in ("passwd", "group"):
        shutil.copy(stock.root / "etc" / name, sandbox / "etc")
    shutil.copy(stock.root / "usr/bin/busybox", sandbox / "bin")
    call("chroot", sandbox, "/bin/busybox", "sh", "-c", "/bin/busybox --install -s /bin")


def image(stock, progress):
    def build(folder):
        root = folder / "root"
        with step(progress, "installing the applications (once; a minute or two)"):
            for package in _download(stock, folder / "apt"):
                call("dpkg-deb", "--extract", package, root)
            call("rm", "-rf", *(path for pattern in _UNUSED.split() for path in root.glob(pattern)))
            _add_python(stock, root)
            _add_container(stock, root)
            call("chmod", "-R", "a+rX", root)
            size = int(call("du", "--summarize", "--block-size=1M", root).split()[0]) + 100
            call("mke2fs", "-q", "-t", "ext4", "-O", "^has_journal", "-d", root, folder / "disk", f"{size}M")
            shutil.rmtree(root)
            shutil.rmtree(folder / "apt")

    inputs = {
        "recipe": Path(__file__).read_bytes(),
        "requirements": _REQUIREMENTS.read_bytes(),
        "debian": stock.root.parent.name.encode(),
    }
    return cache.built("apps", inputs, build) / "disk"
