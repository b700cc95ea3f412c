"""An event loop whose time jumps, and which never again runs anything of a process that was killed."""

import asyncio
import contextvars
import heapq
import inspect
import itertools
import random
from functools import partial

EPOCH = 1_800_000_000
MOST_STEPS = 3_000_000

dice = random.Random()
_serials = itertools.count()
running = contextvars.ContextVar("process", default=None)


class Task(asyncio.Task):
    """Sets of tasks must have the same order in a replay, so the hash cannot be an address."""

    def __init__(self, coroutine, loop, **options):
        self._serial = next(_serials)
        # Collecting a killed process's task would run its `finally` blocks, and a failed one's would log.
        if self._serial % 100 == 0:
            loop.tasks = [each for each in loop.tasks if not each.done() or each._log_traceback]
        loop.tasks.append(self)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self):
        return self._serial


class Handle(list):
    """Its time, its turn, the callback, the arguments and the context. asyncio's own cost a fifth of a history."""

    __slots__ = ()

    def cancel(self):
        self[2:] = None, None, None


class Loop(asyncio.BaseEventLoop):
    get_debug = bool

    def __init__(self):
        super().__init__()
        self.now, self.steps, self.tasks = 0.0, 0, []
        self._timers, self._order = [], itertools.count()
        self.create_future = partial(asyncio.Future, loop=self)

    def time(self):
        return self.now

    def create_task(self, coroutine, **options):
        return Task(coroutine, self, **options)

    def call_soon(self, callback, *arguments, context=None):
        handle = Handle((0, 0, callback, arguments, contextvars.copy_context() if context is None else context))
        self._ready.append(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *arguments, context=None):
        context = contextvars.copy_context() if context is None else context
        heapq.heappush(self._timers, timer := Handle((when, next(self._order), callback, arguments, context)))
        return timer

    def call_later(self, delay, callback, *arguments, context=None):
        return self.call_at(self.now + delay, callback, *arguments, context=context)

    def run_in_executor(self, executor, function, *arguments):
        return in_thread(function, *arguments)

    def _run_once(self):
        ready, timers = self._ready, self._timers
        while not self._stopping:
            when, _, callback, arguments, context = ready.popleft() if ready else heapq.heappop(timers)
            if callback is None or ((process := context.get(running)) and not process.alive):
                continue
            self.now = (when if when > self.now else self.now) + 1e-6
            self.steps += 1
            if self.steps > MOST_STEPS:
                raise RuntimeError("something spins without waiting")
            try:
                context.run(callback, *arguments)
            except BaseException as error:
                self.call_exception_handler({"message": f"in {callback!r}", "exception": error})


loop = Loop()
_KERNEL = contextvars.Context()


def later(seconds, callback, *arguments):
    """Whatever becomes of the process that asks."""
    loop.call_at(loop.now + seconds, callback, *arguments, context=_KERNEL)


def background(coroutine, process=None):
    context = contextvars.Context()
    context.run(running.set, process)
    return loop.create_task(coroutine, context=context)


def pause(usual):
    """Now and then much longer than usual, which opens the windows that races need."""
    return asyncio.sleep(usual * dice.random() * (30 if dice.random() < 0.03 else 2))


def in_thread(function, *arguments):
    """An adapter that would block its thread is a coroutine here."""

    async def work():
        await pause(0.02)
        result = function(*arguments)
        return await result if inspect.iscoroutine(result) else result

    def pass_on(_):
        if thread.cancelled() or result.done():
            result.cancel()
        elif thread.exception():
            result.set_exception(thread.exception())
        else:
            result.set_result(thread.result())

    thread, result = loop.create_task(work()), loop.create_future()
    thread.add_done_callback(pass_on)
    for each in (thread, result):
        each.add_done_callback(lambda done: done.cancelled() or done.exception())
    return result
