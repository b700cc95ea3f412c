"""What one user may bring. docs/limits.md says what happens past each."""

LONGEST_LOCAL_REQUEST = 256 << 10
"""Bytes, to a service on the same host."""
LONGEST_REQUEST = 64 << 20
"""Bytes, between services."""

CONNECTIONS_PER_USER = 512
SUBMISSIONS_PER_USER = 4
"""Fewer than the Slurm commands that an agent runs at once, so that some are always left for others."""
QUESTIONS_PER_USER = 16
FETCHES_PER_USER = 16

LONGEST_VALUE = 4096
MOST_ITEMS = 64
LONGEST_GLOB = 512
LONGEST_LABEL = 200
MOST_RANKS = 64
MOST_HOSTS = 200_000

MOST_CHECKPOINTS = 5000
MOST_KEPT = 1000

# These bound the memory that one tree can take from a store.
MOST_NAMES = 2_000_000
MOST_PATH_BYTES = 256 << 20
LONGEST_PATH = 4096
"""Bytes. It also bounds the depth, since each level takes two."""

MOST_SETTINGS = 100_000
"""Values in the configuration, counting an alias as all that it stands for."""
