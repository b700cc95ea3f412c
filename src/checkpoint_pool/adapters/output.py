"""What happens when an outside program prints something that was not foreseen."""

from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from checkpoint_pool.errors import Unavailable

type Work[**P, T] = Callable[P, Coroutine[Any, Any, T]]


@contextmanager
def reading(program: str) -> Iterator[None]:
    """It counts as a failed query, which changes nothing."""
    try:
        yield
    except (ValueError, LookupError, TypeError, ArithmeticError, RecursionError) as error:
        raise Unavailable(
            f"cannot read what {program} printed ({repr(error)[:200]}): check that its release is supported"
        ) from error


def reads[**P, T](program: str) -> Callable[[Work[P, T]], Work[P, T]]:
    """`reading`, for the whole of a coroutine."""

    def decorate(work: Work[P, T]) -> Work[P, T]:
        @wraps(work)
        async def guarded(*arguments: P.args, **options: P.kwargs) -> T:
            with reading(program):
                return await work(*arguments, **options)

        return guarded

    return decorate
