"""When a home may count on its deputy to know that it is behind."""

import pytest

from checkpoint_pool.rules.trust import SLACK, Trust, is_current

DELAY = 8
LONG = SLACK + DELAY + 1


def revoked():
    trust = Trust(0, DELAY)
    assert not trust.answer("b", (), 100)
    trust.revoke("b")
    return trust


@pytest.mark.parametrize("later", [-5, 0, SLACK, SLACK + DELAY, LONG, 1000])
def test_trust_lapses_when_even_the_slowest_answer_is_too_old_for_the_deputy(later):
    trust = revoked()
    trust.surveyed("safe", ["b"], 100 + later)
    assert trust.has_lapsed("b", "safe") == (later >= LONG) != is_current(2000 - 100 - DELAY, 2000 - 100 - later)
    assert not trust.has_lapsed("b", "other")


def test_a_deputy_that_asks_but_takes_no_records_is_told_until_it_has_them():
    trust = revoked()
    assert trust.answer("b", {"b"}, 99 + LONG)
    trust.surveyed("safe", ["b"], 100 + LONG)
    assert trust.has_lapsed("b", "safe")
    assert not trust.answer("b", (), 200)
    trust.revoke("b")
    assert not trust.has_lapsed("b", "safe")


def test_a_deputy_may_have_been_answered_just_before_the_home_restarted():
    trust = Trust(100, DELAY)
    trust.revoke("b")
    trust.surveyed("safe", ["b"], 101)
    assert not trust.has_lapsed("b", "safe")
