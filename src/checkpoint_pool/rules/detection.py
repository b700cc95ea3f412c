"""When a silent node counts as dead."""

from collections.abc import Collection, Iterable, Mapping

from checkpoint_pool.config import FastDetection

MASS_WINDOW = 300


def is_dead(
    settings: FastDetection, agent_silence: float, addresses: Collection[str], stores: Iterable[Mapping[str, float]]
) -> bool:
    """For a node whose slurmd does not answer. Each store gives the silence of the addresses connected to it."""
    heard = [paths[address] for paths in stores for address in addresses if address in paths]
    return bool(addresses) and min([agent_silence, *heard]) >= settings.silence


def is_mass_failure(settings: FastDetection, agent_silences: Iterable[float]) -> bool:
    """Many nodes at once point to a switch, or to the observer. Their jobs may well be alive."""
    # Heartbeats are not in step, so nodes that fell with the suspect may have been heard a little later.
    return sum(settings.silence / 2 <= each < MASS_WINDOW for each in agent_silences) > settings.max_nodes
