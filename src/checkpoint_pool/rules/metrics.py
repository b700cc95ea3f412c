"""The metrics. Every label's values come from the configuration, so their number does not grow with the cluster."""

from collections.abc import Iterator
from typing import NamedTuple

from checkpoint_pool.config import Config
from checkpoint_pool.model.status import PoolStatus, Share, Status

PREFIX = "sckpt_"
HELP = {
    "observed_timestamp_seconds": "When the controller last gathered these figures",
    "agents_connected": "Agents that are connected",
    "agents_silent": "Agents that were connected since the controller started, and are not now",
    "store_up": "Whether the store serves the pool",
    "store_lost": "Whether it has not served for the pool's lost_after",
    "store_draining": "Whether the store is being drained",
    "pool_paused": "Whether the pool is paused",
    "pool_size_bytes": "The size of the thin pool",
    "pool_used_bytes": "Its data in use",
    "pool_data_ratio": "The share of its data in use",
    "pool_metadata_ratio": "The share of its metadata in use",
    "pool_growth_bytes_per_second": "The change of its data in use over the last hour",
    "pool_group_free_bytes": "The free space of its volume group",
    "pool_overcommit_ratio": "The virtual size of running jobs' volumes, over the size of the thin pool",
    "pool_overcommit_limit_ratio": "The pool's overcommit",
    "jobs_running": "Jobs with a live run",
    "jobs_waiting": "Jobs that are between two runs, or were turned back",
    "checkpoint_age_seconds": "The longest that a running job has gone without a checkpoint",
    "checkpoint_age_limit_seconds": "alert_checkpoint_age",
    "checkpoints_uncopied": "Checkpoints that lack a copy",
    "copy_lag_seconds": "The age of the oldest checkpoint that lacks a copy",
    "copy_lag_limit_seconds": "alert_copy_lag",
    "recoveries_total": "Jobs that ran again after a node or a store failed",
    "paths_live": "Paths of attached volumes that work",
    "paths_down": "Paths of attached volumes that do not",
    "path_losses_total": "Times that a node lost its paths",
    "path_recent_losses": "Losses in the last ten minutes, on the node that had the most",
    "path_retried_requests_total": "Requests that were in flight on a path that was then lost",
    "link_received_bytes_total": "Received by the store's interface on the fabric",
    "link_sent_bytes_total": "Sent by it",
    "link_speed_bytes_per_second": "Its speed, if it tells",
}


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


def _samples(labels: dict[str, str], **values: float | None) -> list[Sample]:
    return [Sample(name, labels, float(value)) for name, value in values.items() if value is not None]


def samples(status: Status, config: Config) -> Iterator[Sample]:
    yield from _samples(
        {}, observed_timestamp_seconds=status.time, agents_connected=status.agents, agents_silent=status.silent_agents
    )
    for pool in status.pools:
        yield from _of_pool(pool, config)
        for share in pool.shares:
            yield from _of_share(pool.name, share, config)
    for paths in status.paths:
        yield from _samples(
            {"store": paths.store, "fabric": paths.fabric},
            paths_live=paths.live,
            paths_down=paths.down,
            path_losses_total=paths.losses,
            path_recent_losses=paths.recent_losses,
            path_retried_requests_total=paths.retried,
        )
    for link in status.links:
        yield from _samples(
            {"store": link.store, "fabric": link.fabric},
            link_received_bytes_total=link.received,
            link_sent_bytes_total=link.sent,
            link_speed_bytes_per_second=link.speed,
        )


def _of_pool(pool: PoolStatus, config: Config) -> list[Sample]:
    return _samples(
        {"pool": pool.name},
        pool_paused=any(each.load.paused for each in pool.shares),
        jobs_running=pool.running,
        jobs_waiting=pool.waiting,
        checkpoint_age_seconds=pool.checkpoint_age,
        checkpoint_age_limit_seconds=config.alert_checkpoint_age,
        checkpoints_uncopied=pool.uncopied,
        copy_lag_seconds=pool.copy_lag,
        copy_lag_limit_seconds=config.alert_copy_lag,
        recoveries_total=pool.recoveries,
    )


def _of_share(pool: str, share: Share, config: Config) -> Iterator[Sample]:
    labels, load = {"pool": pool, "store": share.store}, share.load
    yield from _samples(labels, store_up=not load.problem, store_lost=share.lost, store_draining=load.draining)
    if load.capacity:
        yield from _samples(
            labels,
            pool_size_bytes=load.capacity,
            pool_used_bytes=load.used,
            pool_data_ratio=load.data,
            pool_metadata_ratio=load.metadata,
            pool_growth_bytes_per_second=share.growth,
            pool_group_free_bytes=load.spare,
            pool_overcommit_ratio=load.overcommit,
            pool_overcommit_limit_ratio=config.pool(pool).overcommit,
        )
