import asyncio
import time

import pytest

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


@pytest.mark.parametrize(("first_write", "is_ignored"), [(-1, True), (1, False)])
def test_an_expired_signal_tells_whether_the_job_wrote_in_time(first_write, is_ignored):
    async def ask_and_expire():
        questions = Questions(patience=100)
        questions.ask("")
        questions.newest.asked -= 200
        questions.expire(questions.newest.asked + first_write)
        questions.expire(time.monotonic())
        return questions.newest.ignored

    assert asyncio.run(ask_and_expire()) == is_ignored
