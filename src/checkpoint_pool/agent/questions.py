"""The signals that a job has been sent, each until a checkpoint holds a write that followed it."""

import asyncio
import time
from dataclasses import dataclass, field


@dataclass(eq=False)
class Question:
    asked: float
    label: str
    answer: asyncio.Future[int] = field(default_factory=asyncio.Future)
    ignored: bool = False
    """It expired before the job wrote anything."""


class Questions:
    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._open: list[Question] = []
        self.newest: Question | None = None
        """Whether it is still open or not."""

    @property
    def since(self) -> float | None:
        return self._open[0].asked if self._open else None

    def ask(self, label: str) -> None:
        self.newest = Question(time.monotonic(), label)
        self._open.append(self.newest)

    def expire(self, last_write: float) -> None:
        """Also those for which nobody waits, as when the signal could not be sent."""
        for question in [each for each in self._open if self.is_overdue(each, last_write)]:
            question.ignored = last_write <= question.asked
            self._open.remove(question)

    def is_overdue(self, question: Question, last_write: float) -> bool:
        """A write does not revive one that has expired."""
        return question not in self._open or time.monotonic() - max(last_write, question.asked) > self._patience

    def before(self, moment: float) -> list[Question]:
        return [each for each in self._open if each.asked < moment]

    def answer(self, questions: list[Question], number: int) -> None:
        for each in questions:
            each.answer.set_result(number)
        self._open = [each for each in self._open if not each.answer.done()]
