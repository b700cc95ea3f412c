import asyncio
import time

from checkpoint_pool.agent.questions import Questions


def test_a_write_does_not_revive_a_signal_that_has_expired():
    async def ask_and_expire():
        questions = Questions(patience=100)
        questions.ask("")
        questions.newest.asked -= 101
        assert not questions.is_overdue(questions.newest, time.monotonic())
        questions.expire(questions.newest.asked)
        assert questions.is_overdue(questions.newest, time.monotonic())

    asyncio.run(ask_and_expire())
