"""Each known kind of failure ends as its directed history in `known/` says, and breaks no promise."""

import re
from pathlib import Path

import pytest

from sim.test_histories import simulate

# Importing them here would come before the adapters are replaced.
NAMES = [
    name
    for path in sorted(Path(__file__).with_name("known").glob("*.py"))
    for name in re.findall(r"^async def ([a-z]\w+)", path.read_text(), re.MULTILINE)
]


@pytest.fixture(scope="module")
def told():
    done = simulate("--known")
    assert done.stderr.startswith(f"{len(NAMES)} histories"), done.stderr
    return done.stdout


@pytest.mark.parametrize("name", NAMES)
def test_a_known_failure(told, name):
    assert f"{name}: holds" in told.splitlines(), told
