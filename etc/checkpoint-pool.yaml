# Copy to /etc/slurm/checkpoint-pool.yaml, the same on every host.

# Each host that runs slurmctld.
controllers: [head]

# Marks a dead node down within seconds, not minutes. That also affects other people's jobs on it.
# fast_detection:
#   enabled: true

stores:
  # A storage server, by its host name on the management network.
  store1:
    # Its address on each storage fabric.
    fabrics:
      a: 192.0.2.11
      b: 198.51.100.11

pools:
  fast:
    stores: [store1]
    # Defaults for jobs that do not give --checkpoint-size, -keep or -expire.
    size: 1T
    keep: 5
    expire: 30d
    # Where a requeued job may also run, by the partition that it ran in.
    alternates:
      main: [spare]
