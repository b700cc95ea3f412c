"""One guest: its power, and commands inside it."""

import contextlib
import io
import os
import select
import shlex
import signal
import socket
import subprocess
import tarfile
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from checkpoint_pool.adapters import libc
from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.lab import commands, network, qemu, state
from checkpoint_pool.lab.command_server import PORT
from checkpoint_pool.lab.commands import Command
from checkpoint_pool.lab.image import Image
from checkpoint_pool.lab.programs import call
from checkpoint_pool.lab.topology import CONTROL, Host

DATA_DISKS = ("/dev/vdb", "/dev/vdc")
PATIENCE_SECONDS = 300
SET_UP_SECONDS = 900
"""Seven emulated guests at once, on a host that is itself a busy guest, can need over five minutes for a step."""
# A Python that was built to run on any kernel, such as conda's, lacks these calls.
_PIDFD_SEND_SIGNAL, _PIDFD_OPEN = 424, 434


class Guest:
    def __init__(self, host: Host) -> None:
        self.host = host
        self._folder = state.folder_of(host)
        self._pid_file = self._folder / "qemu.pid"

    def note(self, name: str) -> state.Note:
        return state.Note(self._folder / name)

    @property
    def identity(self) -> uuid.UUID:
        return uuid.UUID(bytes=self.note("identity").read())

    @contextlib.contextmanager
    def _process(self) -> Iterator[int | None]:
        """A pidfd of this guest's QEMU, or None. The recorded pid may be another program's by now."""
        with contextlib.ExitStack() as stack:
            try:
                pid = int(self._pid_file.read_text())
                process = libc.call("syscall", _PIDFD_OPEN, pid, 0)
                stack.callback(os.close, process)
                ours = bytes(self._pid_file) in Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
            except OSError, ValueError:
                ours = False
            yield process if ours else None

    def is_on(self) -> bool:
        with self._process() as process:
            return process is not None

    def power_on(self, image: Image, accelerator: str) -> None:
        if not self.note("identity").read():
            overlay = self._folder / "root.qcow2"
            call("qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", image.disk, overlay)
            for disk in qemu.data_files(self.host):
                call("qemu-img", "create", "-f", "raw", disk, "64G")
            self.note("identity").write(uuid.uuid4().bytes)
        argv = qemu.command_line(self.host, image, accelerator, self.identity.hex)
        call("nsenter", f"--net={network.NAMESPACE}", *argv, "-daemonize", "-pidfile", self._pid_file)

    def power_off(self) -> None:
        with self._process() as process, contextlib.suppress(ProcessLookupError):
            if process is not None:
                libc.call("syscall", _PIDFD_SEND_SIGNAL, process, signal.SIGKILL, None, 0)
                _exits_within(process, PATIENCE_SECONDS)

    def _connect(self, process: int, seconds: float) -> socket.socket:
        """Wait for the command server, since the guest may still be booting."""
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            connection = network.inside_socket()
            connection.settimeout(1)
            if connection.connect_ex((self.host.address(CONTROL), PORT)) == 0:
                connection.settimeout(None)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # A guest that crashed and came back says so only in answer to a packet.
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 2)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 2)
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPCNT, 60)
                return connection
            connection.close()
            if _exits_within(process, 0.2):
                raise commands.PowerLost
        raise Unavailable(f"{self.host.name} did not answer in {seconds:g} s. See {self._folder}/console.log")

    def stream(self, command: Command) -> int:
        name, words = self.host.name, shlex.join(command.argv)
        with self._process() as process:
            if process is None:
                raise Unavailable(f"{name} is off. Start it with: sckpt lab boot {name}")
            try:
                with self._connect(process, command.timeout or PATIENCE_SECONDS) as connection:
                    return commands.exchange(connection, process, command)
            except commands.PowerLost:
                raise Unavailable(f"{name} lost power during `{words}`. Run: sckpt lab boot {name}") from None
            except commands.ConnectionLost:
                raise Unavailable(
                    f"{name} rebooted or crashed during `{words}`. See {self._folder}/console.log"
                ) from None
            except commands.TimedOut:
                raise Unavailable(f"`{words}` on {name} was ended after {command.timeout:g} s") from None
            except Refused as refusal:
                raise Refused(f"{name} cannot run `{words}`: {refusal}") from None

    def run(
        self, argv: Sequence[str], user: str = "root", stdin: bytes = b"", timeout: float | None = PATIENCE_SECONDS
    ) -> subprocess.CompletedProcess[bytes]:
        stdout, stderr = io.BytesIO(), io.BytesIO()
        status = self.stream(Command(argv, user, [stdin], stdout.write, stderr.write, timeout))
        return subprocess.CompletedProcess(list(argv), status, stdout.getvalue(), stderr.getvalue())

    def call(self, *argv: str, stdin: bytes = b"") -> bytes:
        """The output of a command of root's that must succeed."""
        done = self.run(argv, stdin=stdin, timeout=SET_UP_SECONDS)
        if done.returncode != 0:
            raise Failure(
                f"`{shlex.join(argv)}` failed on {self.host.name} with status {done.returncode}:\n"
                f"{(done.stdout + done.stderr).decode(errors='replace').rstrip()}\n"
                f"For more, run: sckpt lab run {self.host.name} -- journalctl -b -n 50"
            )
        return done.stdout

    def write(self, files: Mapping[str, bytes], mode: int = 0o644, owner: str = "root") -> None:
        archive = io.BytesIO()
        with tarfile.open(fileobj=archive, mode="w") as tar:
            for path, content in files.items():
                member = tarfile.TarInfo(path.lstrip("/"))
                member.size, member.mode, member.uname, member.gname = len(content), mode, owner, owner
                tar.addfile(member, io.BytesIO(content))
        self.call("tar", "-x", "--touch", "-C", "/", stdin=archive.getvalue())

    def sync(self) -> None:
        """Make the system disk safe from a power cut, without touching a job's volume, which may hang."""
        self.call("sync", "--file-system", "/")


def _exits_within(process: int, seconds: float) -> bool:
    events = select.poll()
    events.register(process, select.POLLIN)
    return bool(events.poll(seconds * 1000))
