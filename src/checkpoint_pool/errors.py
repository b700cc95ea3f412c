"""The ways in which a request fails. A message says what failed, why, and what to do."""

from checkpoint_pool import Failure

__all__ = ["Failure", "Refused", "Unavailable", "Verifying"]


class Refused(Failure):
    """The request is wrong or not allowed. Repeating it will not help."""


class Unavailable(Failure):
    """Something that the request needs is down, busy or silent. The same request may succeed later."""


class Verifying(Unavailable):
    """The store is still reading a checkpoint to check it, and goes on doing so."""
