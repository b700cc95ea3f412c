import pytest

from checkpoint_pool.lab import Lab

pytest.register_assert_rewrite("driver")


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.get_closest_marker("early") is None)


@pytest.fixture(scope="session")
def lab():
    lab = Lab(progress=print)
    lab.up()
    return lab


def _cluster(lab):
    from driver import Cluster

    cluster = Cluster(lab)
    yield cluster
    cluster.reset()


@pytest.fixture
def cluster(lab):
    yield from _cluster(lab)


@pytest.fixture(scope="class")
def shared_cluster(lab):
    """For tests whose jobs run side by side and meet the same fault."""
    yield from _cluster(lab)
