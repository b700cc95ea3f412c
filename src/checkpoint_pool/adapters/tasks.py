"""Work that goes on beside the event loop's calls."""

import asyncio
import logging
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Hashable
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from checkpoint_pool.errors import Failure

log = logging.getLogger(__name__)

_running: set[asyncio.Task[Any]] = set()


def in_thread[T](function: Callable[..., T], *arguments: object) -> asyncio.Future[T]:
    """I/O to a dead store can block for ever, so it gets a thread of its own rather than one of a pool."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def work() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return _unattended(asyncio.wrap_future(future))


async def watch[T](task: asyncio.Future[T]) -> T:
    """Its result. It goes on when the caller is cancelled, and unlike `asyncio.shield`, may then fail quietly."""
    if not task.done():
        await asyncio.wait([task])
    return task.result()


async def shielded[T](work: Coroutine[Any, Any, T]) -> T:
    """It goes on when its caller is cancelled."""
    return await watch(_unattended(asyncio.create_task(work)))


def _unattended[T](result: asyncio.Future[T]) -> asyncio.Future[T]:
    """When it fails after its caller has given up, that is no news."""
    result.add_done_callback(lambda _: result.cancelled() or result.exception())
    return result


def spawn[T](work: Coroutine[Any, Any, T], what: str) -> asyncio.Task[T]:
    """Starts a task, keeps it alive, and logs its failure."""

    def finished(task: asyncio.Task[T]) -> None:
        _running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            log.warning("%s: %s", what, error, exc_info=None if isinstance(error, Failure) else error)

    task = asyncio.create_task(work)
    _running.add(task)
    task.add_done_callback(finished)
    return task


class Shared[T]:
    """At most one task for each key. Whoever asks meanwhile gets that task."""

    def __init__(self) -> None:
        self._tasks: dict[Hashable, asyncio.Task[T]] = {}

    def __contains__(self, key: Hashable) -> bool:
        return key in self._tasks and not self._tasks[key].done()

    def start(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> asyncio.Task[T]:
        if key not in self:
            self._tasks[key] = spawn(work(), str(key))
            self._tasks[key].add_done_callback(lambda _: key in self or self._tasks.pop(key, None))
        return self._tasks[key]

    async def result(self, key: Hashable, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        """A caller that gives up leaves the task running."""
        return await watch(self.start(key, work))


class Locks:
    """For each key, up to `holders` at a time."""

    def __init__(self, holders: int = 1) -> None:
        self._holders = holders
        self._locks: WeakValueDictionary[Hashable, asyncio.Semaphore] = WeakValueDictionary()

    def __contains__(self, key: Hashable) -> bool:
        """Whether one would have to wait."""
        return key in self._locks and self._locks[key].locked()

    @asynccontextmanager
    async def __call__(self, key: Hashable) -> AsyncIterator[None]:
        async with self._locks.setdefault(key, asyncio.Semaphore(self._holders)):
            yield


class Shares:
    """Each key may fill `holders` places, which is half of them."""

    def __init__(self, holders: int) -> None:
        self._own, self._all = Locks(holders), asyncio.Semaphore(2 * holders)

    @asynccontextmanager
    async def __call__(self, key: Hashable) -> AsyncIterator[None]:
        async with self._own(key), self._all:
            yield


class Cycle:
    """Repeats a step for ever. The step gives the seconds until its next turn, and `wake` brings that forward."""

    def __init__(self, step: Callable[[], Awaitable[float]], rest: float = 0.05) -> None:
        """`rest` is the shortest pause, however often it is woken."""
        self._step, self._rest = step, rest
        self._woken = asyncio.Event()

    def wake(self) -> None:
        self._woken.set()

    async def run(self) -> None:
        complaint = ""
        while True:
            self._woken.clear()
            pause = 3.0
            try:
                pause, complaint = await self._step(), ""
            except Exception as error:
                if str(error) != complaint:
                    log.warning("%s", error, exc_info=not isinstance(error, Failure))
                complaint = str(error)
            await asyncio.sleep(self._rest)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause - self._rest):
                    await self._woken.wait()
