"""Whether a volume is as fast as the site demands."""

from msgspec import Struct

from checkpoint_pool.config import Acceptance
from checkpoint_pool.model.units import show_size


class Speed(Struct, frozen=True):
    """Bytes for each second, and seconds."""

    write: float
    read: float
    write_p50: float
    write_p99: float
    read_p50: float
    read_p99: float


def shortfalls(speed: Speed, wanted: Acceptance) -> list[str]:
    rates = (("write", speed.write, wanted.write), ("read", speed.read, wanted.read))
    latencies = (
        ("p50", max(speed.write_p50, speed.read_p50), wanted.p50),
        ("p99", max(speed.write_p99, speed.read_p99), wanted.p99),
    )
    return [
        f"it {key}s {show_size(rate)}/s, and acceptance.{key} is {show_size(least)}/s"
        for key, rate, least in rates
        if least and rate < least
    ] + [
        f"its {key} latency is {seconds * 1000:.3g} ms, and acceptance.{key} is {most * 1000:g} ms"
        for key, seconds, most in latencies
        if most and seconds > most
    ]
