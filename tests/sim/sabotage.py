"""Ways to break the product on purpose, each named for the finding that it must cause."""

from checkpoint_pool.adapters import nvme as adapter
from checkpoint_pool.rules import resume, retention
from checkpoint_pool.store.catalogue import Catalogue
from checkpoint_pool.store.upkeep import Upkeep
from checkpoint_pool.trees import checksums
from sim import nvme, thin


def lost():
    def surplus(series, checkpoints, copies=1):
        # With a name, the first finding would be that the next job starts empty.
        return list(checkpoints) if series.state == "ended" and not series.options.name else []

    retention.surplus = surplus


def stale():
    candidate = resume.candidate
    resume.candidate = lambda series, checkpoints, stranded: candidate(series, checkpoints[:1], stranded)


def empty():
    resume.candidate = lambda *_: None


def torn():
    clone = thin.Group.clone

    async def damaging(group, origin, volume, tags):
        await clone(group, origin, volume, tags)
        if tags and "arriving" not in str(tags):
            thin.at(group.device(volume)).write(1, b"?")

    thin.Group.clone = damaging
    # The node's own reading would stop the job before it saw the damage.
    checksums.sample_damage = lambda *_: None


def reused():
    Catalogue.next_number = lambda catalogue, key: 1


def volume():
    async def nothing(*_):
        pass

    thin.Group.remove = nothing


def leftover():
    adapter.disconnect = lambda connection: None
    nvme.Controller.is_gone = False


def traceback():
    async def fail(_):
        raise ValueError("on purpose")

    Upkeep.scrub = fail


KINDS = {each.__name__: each for each in (lost, stale, empty, torn, reused, volume, leftover, traceback)}
