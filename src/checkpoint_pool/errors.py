"""The ways in which a request fails. A message says what failed, why, and what to do."""


class Failure(Exception):
    """A failure that is reported to a person as it stands, without a traceback."""


class Refused(Failure):
    """The request is wrong or not allowed. Repeating it will not help."""


class Unavailable(Failure):
    """Something that the request needs is down, busy or silent. The same request may succeed later."""
