"""Serves the metrics. A scrape reads the last figures, and asks nothing of any host."""

import logging
import threading
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING
from wsgiref.simple_server import WSGIServer

from checkpoint_pool.config import Config
from checkpoint_pool.model.status import BUCKETS, Timing
from checkpoint_pool.rules.metrics import HELP, PREFIX, Sample

if TYPE_CHECKING:
    from prometheus_client import Metric

SCRAPE_LIMIT = 5
MOST_THREADS = 100

log = logging.getLogger(__name__)


class Exporter:
    def __init__(self, config: Config) -> None:
        self._address, self._port = config.metrics_address, config.metrics_port
        self._latest: tuple[Sequence[Sample], Sequence[Timing]] = ((), ())
        self._complaint = ""
        self.server: WSGIServer | None = None

    def publish(self, samples: Sequence[Sample], timings: Sequence[Timing]) -> None:
        """A port that is taken is tried again each time, and keeps nothing else from working."""
        self._latest = (samples, timings)
        if self._port is None or self.server:
            return
        from prometheus_client import CollectorRegistry, start_http_server

        registry = CollectorRegistry()
        registry.register(self)
        try:
            self.server, _ = start_http_server(self._port, self._address, registry)
            # Each connection has a thread, and anyone who can reach the port could leave them open.
            setattr(self.server.RequestHandlerClass, "timeout", SCRAPE_LIMIT)  # noqa: B010
            setattr(self.server, "verify_request", lambda *_: threading.active_count() < MOST_THREADS)  # noqa: B010
        except OSError as error:
            if str(error) != self._complaint:
                self._complaint = str(error)
                log.error(
                    "cannot serve metrics on %s, port %d: %s. Change metrics_address or metrics_port",
                    *(self._address, self._port, error.strerror),
                )

    def collect(self) -> Iterator[Metric]:
        from prometheus_client.core import HistogramMetricFamily, Metric

        samples, timings = self._latest
        families = {
            name: Metric(PREFIX + name.removesuffix("_total"), text, "counter" if name.endswith("_total") else "gauge")
            for name, text in HELP.items()
        }
        for each in samples:
            families[each.name].add_sample(PREFIX + each.name, each.labels, each.value)
        yield from families.values()
        histogram = HistogramMetricFamily(
            f"{PREFIX}operation_seconds", "How long operations took", labels=("operation", "pool")
        )
        bounds = [*(str(float(bound)) for bound in BUCKETS), "+Inf"]
        for timing in timings:
            buckets = list(zip(bounds, accumulate(timing.counts), strict=True))
            histogram.add_metric((timing.operation, timing.pool), buckets, timing.total)
        yield histogram
