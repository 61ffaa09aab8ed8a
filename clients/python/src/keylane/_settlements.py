"""How a lease is settled once its handler has ended: steps for the messages that have effects, then any nack."""

import itertools
from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ._effects import Effects
from ._publisher import BATCH_BYTES
from ._spelling import encode
from .types import Delivery, NackOptions

_REQUEST_STEPS = 1000
_REQUEST_BYTES = 12 * 1024 * 1024


class Step(NamedTuple):
    message: int
    """Its index in the batch."""
    json: bytes

    @property
    def can_be_sent(self) -> bool:
        return len(self.json) + len(with_steps({}, [])) <= _REQUEST_BYTES


class Failure(NamedTuple):
    message: int
    nack: NackOptions


class Settlement:
    def __init__(self, batch: list[Delivery], effects: Sequence[Effects], failure: Failure | None) -> None:
        self.batch, self.failure = batch, failure
        self._effects = effects[: failure.message] if failure else effects

    @property
    def receipt(self) -> str:
        """The last one, which stands for the whole lease."""
        return self.batch[-1]["receipt"]

    @property
    def has_effects(self) -> bool:
        return any(self._effects)

    @property
    def needs_stream(self) -> bool:
        return any(effects.needs_stream for effects in self._effects)

    def steps(self, own_stream: str | None) -> list[Step]:
        """A step settles the messages before it, so one with no effects needs a step only if it ends the batch."""
        return [
            Step(index, effects.step(self.batch[index]["receipt"], own_stream))
            for index, effects in enumerate(self._effects)
            if effects or index == len(self.batch) - 1
        ]

    def unacked_before(self, index: int) -> str | None:
        """The receipt to ack, once the earlier steps are taken, so that a nack is charged to this message."""
        return self.batch[index - 1]["receipt"] if index and not self._effects[index - 1] else None


class Rider(NamedTuple):
    """A settlement that is nothing but steps, and small enough to share a receive."""

    settlement: Settlement
    steps: list[Step]

    @classmethod
    def of(cls, settlement: Settlement, own_stream: str | None) -> "Rider | None":
        if settlement.failure or (own_stream is None and settlement.needs_stream):
            return None
        steps = settlement.steps(own_stream)
        return cls(settlement, steps) if _size(steps) <= BATCH_BYTES else None


def take_riders(waiting: deque[Rider]) -> list[Rider]:
    """As many as one request holds."""
    riders: list[Rider] = []
    count = size = 0
    while waiting:
        count, size = count + len(waiting[0].steps), size + _size(waiting[0].steps)
        if count > _REQUEST_STEPS or size > BATCH_BYTES:
            break
        riders.append(waiting.popleft())
    return riders


def in_requests(steps: Sequence[Step]) -> Iterator[list[Step]]:
    """The steps of one lease. One that is large has a request to itself."""
    while steps:
        sizes = itertools.accumulate(len(step.json) for step in steps)
        count = max(1, sum(size <= BATCH_BYTES for size in sizes))
        yield list(steps[:count])
        steps = steps[count:]


def with_steps(request: dict[str, object], steps: Sequence[Step]) -> bytes:
    return b"%s%s]}" % (encode(request | {"steps": []})[:-2], b",".join(step.json for step in steps))


def _size(steps: Sequence[Step]) -> int:
    return sum(len(step.json) for step in steps)
