"""An event loop whose time jumps, and which never again runs anything of a process that was killed."""

import asyncio
import contextvars
import heapq
import inspect
import itertools
import random

EPOCH = 1_800_000_000
MOST_STEPS = 3_000_000

dice = random.Random()
running = contextvars.ContextVar("process", default=None)


class Task(asyncio.Task):
    """Sets of tasks must have the same order in a replay, so the hash cannot be an address."""

    def __init__(self, coroutine, loop, **options):
        self._serial = len(loop.tasks)
        # Collecting a killed process's task would run its `finally` blocks.
        loop.tasks.append(self)
        super().__init__(coroutine, loop=loop, **options)

    def __hash__(self):
        return self._serial


class Loop(asyncio.BaseEventLoop):
    def __init__(self):
        super().__init__()
        self.now, self.steps, self.tasks = 0.0, 0, []
        self._timers, self._order = [], itertools.count()
        self.set_task_factory(lambda loop, coroutine, **options: Task(coroutine, loop, **options))

    def time(self):
        return self.now

    def call_at(self, when, callback, *arguments, context=None):
        timer = asyncio.TimerHandle(when, callback, arguments, self, context)
        heapq.heappush(self._timers, (when, next(self._order), timer))
        return timer

    def run_in_executor(self, executor, function, *arguments):
        return in_thread(function, *arguments)

    def _write_to_self(self):
        pass

    def _run_once(self):
        if not self._ready:
            when, _, timer = heapq.heappop(self._timers)
            if timer.cancelled():
                return
            self.now = max(self.now, when)
            self._ready.append(timer)
        while self._ready:
            handle = self._ready.popleft()
            process = handle._context.get(running)
            if not handle._cancelled and (process is None or process.alive):
                self.now += 1e-6
                self.steps += 1
                if self.steps > MOST_STEPS:
                    raise RuntimeError("something spins without waiting")
                handle._run()


loop = Loop()
_KERNEL = contextvars.Context()


def later(seconds, callback, *arguments):
    """Whatever becomes of the process that asks."""
    loop.call_later(seconds, callback, *arguments, context=_KERNEL)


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

    thread = loop.create_task(work())
    result = asyncio.shield(thread)
    for each in (thread, result):
        each.add_done_callback(lambda done: done.cancelled() or done.exception())
    return result
