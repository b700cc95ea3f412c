"""TCP and Unix sockets between the hosts, with cuts, and with calls that are lost, late or repeated."""

import asyncio
import errno
import struct
from collections import deque
from types import SimpleNamespace

from sim.clock import dice, later, loop
from sim.hosts import edge, hosts, log, process

KEEP_ALIVE = 15
NVME_PORT, NFS_PORT = 4420, 2049
# Their callers never send them twice, and a second would displace the first.
_STANDING = (b'"Attend"', b'"Join"')

cuts = []
"""Each is a host, another or None for all, and the networks."""
walls = []
"""Each is a host, and another to which it can open no connection, though that one can to it."""
doomed = []
"""Each is a host, and words. The next message to it that has them is lost."""
weather = SimpleNamespace(trouble=0.0)
_open = {}


def has_path(one, other, net):
    if not (one.up and other.up):
        return False
    return one is other or not any(
        net in nets and ((a is one and b in (other, None)) or (a is other and b in (one, None))) for a, b, nets in cuts
    )


class End:
    """A stream's writer and its socket."""

    def __init__(self, owner, net):
        self.owner, self.net, self.reader = owner, net, asyncio.StreamReader(1 << 26, loop)
        self.far, self.redial, self.error, self.closed = None, None, None, False
        self.boot, self.heard = owner.host.boot, loop.now
        self._queue = deque()
        owner.on_death[self] = self.close
        _open[self] = None

    def get_extra_info(self, name):
        return self

    def setsockopt(self, *_):
        pass

    def getsockopt(self, *_):
        return struct.pack("iII", 1, self.far.owner.uid, self.far.owner.uid)

    def write(self, data):
        edge("network")
        if self.closed or self.error:
            return None
        delay, redial, self.redial = dice.random() * 0.004, self.redial, None
        for host, words in doomed:
            if host is self.far.owner.host and words in data:
                doomed.remove((host, words))
                return later(delay, self._reset)
        if self.net and dice.random() < weather.trouble:
            mishap = dice.choice(["lost", "late", "repeated"])
            log.info("%s on its way to %s: %s", mishap, self.far.owner.host.name, data[:50])
            if mishap == "lost":
                return later(delay, self._reset)
            if mishap == "late":
                delay = dice.choice([1, 4, 12]) * dice.random()
            elif redial and not any(word in data[:20] for word in _STANDING):
                later(dice.choice([0.01, 1, 8]) * dice.random(), redial, data)
        self.post(data, delay)
        edge("network")

    async def drain(self):
        if self.error or self.closed:
            raise self.error or ConnectionResetError("Connection lost")

    async def wait_closed(self):
        pass

    def close(self):
        if not self.closed:
            self.closed = True
            self.owner.on_death.pop(self, None)
            _open.pop(self, None)
            self.reader.feed_eof()
            self.post(None, 0.001)

    def post(self, data, delay):
        self._queue.append(data)
        if len(self._queue) == 1:
            later(delay, self._deliver)

    def _deliver(self):
        far = self.far
        if self.error or far.closed or far.error or self.owner.host.boot != self.boot:
            return self._queue.clear()
        if not has_path(self.owner.host, far.owner.host, self.net):
            return later(1, self._deliver)
        while self._queue:
            data = self._queue.popleft()
            far.reader.feed_eof() if data is None else far.reader.feed_data(data)

    def fail(self, error):
        _open.pop(self, None)
        if not (self.error or self.closed):
            self.error = error
            self.reader.set_exception(error)

    def _reset(self):
        for end in (self, self.far):
            end.fail(ConnectionResetError(errno.ECONNRESET, "Connection reset by peer"))


def keep_alive():
    for end in list(_open):
        far = end.far.owner.host
        if not has_path(end.owner.host, far, end.net):
            if loop.now - end.heard > KEEP_ALIVE:
                end.fail(TimeoutError(errno.ETIMEDOUT, "Connection timed out"))
        elif far.boot != end.far.boot or end.far.error:
            end.fail(ConnectionResetError(errno.ECONNRESET, "Connection reset by peer"))
        else:
            end.heard = loop.now
    later(1, keep_alive)


def _connect(caller, host, port, net):
    if port not in host.listeners:
        raise ConnectionRefusedError(errno.ECONNREFUSED, "Connection refused")
    server, accept = host.listeners[port]
    ours, theirs = End(caller, net), End(server, net)
    ours.far, theirs.far = theirs, ours
    server.run(accept(theirs.reader, theirs))
    return ours


def _find(address):
    if address in hosts:
        return hosts[address], "mgmt"
    return next(each for each in hosts.values() if each.address == address), "fabric"


def port_is_open(store):
    return any(each.linked for each in store.subsystems.values())


async def open_connection(address, port, **_):
    caller, (host, net) = process(), _find(address)
    await asyncio.sleep(0.002)
    # As TCP sends its SYN again.
    while not has_path(caller.host, host, net) or (caller.host, host) in walls:  # noqa: ASYNC110
        await asyncio.sleep(1)
    if (port == NVME_PORT and port_is_open(host)) or (port == NFS_PORT and host.shares):
        return None, SimpleNamespace(close=lambda: None)

    def redial(request):
        if caller.alive and port in host.listeners and has_path(caller.host, host, net):
            again = _connect(caller, host, port, net)
            again.post(request, 0)
            later(1, again.close)

    end = _connect(caller, host, port, net)
    end.redial = redial
    return end.reader, end


def open_locally(host, path):
    end = _connect(process(), host, str(path), "")
    return end.reader, end


async def start_server(accept, port, **_):
    server = process()
    server.host.listeners[port] = (server, accept)

    def close():
        server.host.listeners.pop(port, None)

    server.on_death[port] = close
    return SimpleNamespace(close=close)


async def start_unix_server(accept, path, **_):
    return await start_server(accept, str(path))


def source_for(address):
    return process().host.address
