"""The lab as a whole: what `sckpt lab`, the demo and the tests drive."""

import subprocess
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from checkpoint_pool.errors import Failure, Refused, Unavailable
from checkpoint_pool.lab import image, installation, network, prerequisites, provisioning, qemu, shaping, slurm, state
from checkpoint_pool.lab.commands import Command
from checkpoint_pool.lab.guest import PATIENCE_SECONDS, Guest
from checkpoint_pool.lab.image import Image
from checkpoint_pool.lab.progress import Progress, step
from checkpoint_pool.lab.topology import HEAD, HOSTS, MGMT, NODES, Host, host_named, network_named
from checkpoint_pool.lab.waiting import on_each


@dataclass(frozen=True)
class HostStatus:
    host: str
    on: bool
    cut: tuple[str, ...]


def _names(hosts: Iterable[Host]) -> str:
    return " ".join(host.name for host in hosts)


class Lab:
    """This machine's one lab. The object holds no state, so any process or thread may make its own."""

    def __init__(self, progress: Progress = lambda _: None) -> None:
        prerequisites.require_root()
        self._progress = progress

    @property
    def home(self) -> Path:
        """The guests' shared /home."""
        return state.HOME

    def up(self) -> None:
        """Make the lab, or bring it up to date with the installed package: all hosts on, no cuts, no limits."""
        with state.locked(self._progress):
            prerequisites.install_missing(self._progress)
            current = image.build(self._progress)
            if state.image() != current:
                if state.image() is not None:
                    self._progress("the image has changed, so the lab starts afresh")
                self._remove()
                state.create(current)
            for host, net in network.cut_links():
                self._progress(f"mending {host.name} on {net.name}")
                Guest(host).note("in-service").write(b"")
                network.mend(host, net)
            for host, net in shaping.limited_links():
                self._progress(f"lifting the limit of {host.name} on {net.name}")
                shaping.lift(host, net)
            self._bring_into_service(HOSTS, current)

    def down(self) -> None:
        """Remove the lab with all its data. The cached image stays."""
        with state.locked(self._progress):
            self._remove()

    def boot(self, *hosts: str) -> None:
        """Return when these hosts are on and in service, in Slurm too. Their cut links stay cut."""
        chosen = [host_named(name) for name in dict.fromkeys(hosts)]
        with state.locked(self._progress):
            made_from = self._require_lab()
            for host in chosen:
                Guest(host).note("in-service").write(b"")
            self._bring_into_service(chosen, made_from)

    def kill(self, host: str) -> None:
        """Cut the host's power."""
        self._guest(host).power_off()

    def cut(self, host: str, net: str) -> None:
        """Silently drop all that the host sends or is sent on this network."""
        target = self._guest(host).host
        network.cut(target, network_named(target, net))

    def mend(self, host: str, net: str) -> None:
        target = self._guest(host).host
        network.mend(target, network_named(target, net))

    def limit(self, host: str, net: str, megabits: int | None) -> None:
        """Hold the host's link to this many megabits a second in each direction. None removes the limit."""
        target = self._guest(host).host
        link = network_named(target, net)
        if megabits is None:
            shaping.lift(target, link)
        elif megabits < 1:
            raise Refused(f"a limit is at least 1 megabit a second, not {megabits}. To stop all traffic, cut the link")
        else:
            shaping.limit(target, link, megabits)

    def status(self) -> list[HostStatus]:
        cuts = network.cut_links()
        return [
            HostStatus(host.name, Guest(host).is_on(), tuple(net.name for each, net in cuts if each == host))
            for host in HOSTS
        ]

    def run(
        self,
        host: str,
        argv: Sequence[str],
        user: str | None = None,
        input: bytes = b"",  # noqa: A002 - the name that subprocess.run uses
        timeout: float | None = PATIENCE_SECONDS,
    ) -> subprocess.CompletedProcess[bytes]:
        """Like subprocess.run with captured output. Raises Unavailable if the host or the time runs out."""
        return self._guest(host).run(_words(argv), user or "root", input, timeout)

    def stream(
        self,
        host: str,
        argv: Sequence[str],
        user: str | None,
        stdin: Iterable[bytes],
        stdout: Callable[[bytes], object],
        stderr: Callable[[bytes], object],
    ) -> int:
        """Like `run`, but passes data on as it comes, and has no time limit."""
        return self._guest(host).stream(Command(_words(argv), user or "root", stdin, stdout, stderr, None))

    def configure_slurm(self, lines: Sequence[str], restart: bool = False) -> None:
        """Replace the lines added to slurm.conf, and have Slurm read them. No lines restores the default.

        A change of plugins needs `restart`.
        """
        with state.locked(self._progress):
            self._require_lab()
            previous, wanted = state.EXTRA_SLURM_LINES.read(), "".join(f"{line}\n" for line in lines).encode()
            if wanted == previous:
                return
            self._spread_slurm_lines(wanted)
            try:
                (slurm.restart if restart else slurm.reconfigure)([node for node in NODES if self._reaches_slurm(node)])
            except Failure:
                self._spread_slurm_lines(previous)
                raise

    def _require_lab(self) -> Image:
        if (made_from := state.image()) is None or not network.NAMESPACE.exists():
            raise Unavailable("the lab is not up. Start it with: sckpt lab up")
        return made_from

    def _guest(self, name: str) -> Guest:
        guest = Guest(host_named(name))
        self._require_lab()
        return guest

    def _remove(self) -> None:
        on_each(HOSTS, lambda host: Guest(host).power_off())
        network.remove()
        state.remove()

    def _bring_into_service(self, hosts: Sequence[Host], made_from: Image) -> None:
        if off := [host for host in hosts if not Guest(host).is_on()]:
            self._power_on(off, made_from)
        provisioning.provision(hosts, made_from.debian, self._progress)
        if pending := [host for host in hosts if not Guest(host).note("in-service").read()]:
            with step(self._progress, f"waiting for service from {_names(pending)}"):
                on_each(pending, self._start_services)
                on_each(pending, self._join_slurm)

    def _power_on(self, hosts: Sequence[Host], made_from: Image) -> None:
        if len(hosts) == len(HOSTS) and not network.cut_links():
            network.create()
        accelerator = qemu.choose_accelerator(made_from, self._progress)

        def boot(host: Host) -> None:
            guest = Guest(host)
            guest.note("in-service").write(b"")
            guest.power_on(made_from, accelerator)
            guest.call("true")

        with step(self._progress, f"booting {_names(hosts)} ({'KVM' if accelerator == 'kvm' else 'emulated'})"):
            on_each(hosts, boot)

    def _start_services(self, host: Host) -> None:
        guest, units = Guest(host), list(installation.UNITS[host.kind])
        if host.kind in slurm.DAEMONS:
            if slurm.write_drop_in(guest):
                guest.call("systemctl", "restart", slurm.DAEMONS[host.kind])
            units += ["munge", slurm.DAEMONS[host.kind]]
        guest.call("systemctl", "start", *units)

    def _join_slurm(self, host: Host) -> None:
        if host == HEAD:
            slurm.await_controller()
        elif host in NODES and self._reaches_slurm(host):
            slurm.resume(host)
        elif host in NODES:
            self._progress(f"{host.name} cannot reach slurmctld, so it is not in service in Slurm")
            return
        Guest(host).note("in-service").write(b"yes")

    def _reaches_slurm(self, node: Host) -> bool:
        cuts = network.cut_links()
        return all(Guest(host).is_on() and (host, MGMT) not in cuts for host in (HEAD, node))

    def _spread_slurm_lines(self, lines: bytes) -> None:
        state.EXTRA_SLURM_LINES.write(lines)
        running = [host for host in (HEAD, *NODES) if Guest(host).is_on()]
        on_each(running, lambda host: slurm.write_drop_in(Guest(host)))


def _words(argv: Sequence[str]) -> list[str]:
    if isinstance(argv, str) or not argv:
        raise Refused(f"a command is a list of one or more words, such as ['sinfo', '-N'], not {argv!r}")
    return list(argv)
