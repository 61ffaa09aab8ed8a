"""What a handler raises to ask for something other than the usual retry."""

import traceback

from ._spelling import seconds
from .types import Duration, NackOptions

# The broker keeps no more of an error's text.
_ERROR_CHARS = 4096


class Verdict(Exception):
    """Raised on purpose, so it is not logged."""


class Retry(Verdict):
    """Spends an attempt, as any exception does, but the lane waits `after` in place of the backoff."""

    def __init__(self, reason: str, *, after: Duration) -> None:
        super().__init__(reason)
        self.after = _checked(after)


class Release(Verdict):
    """Gives the message back without spending an attempt. The lane waits `after`, if that is given."""

    def __init__(self, *, after: Duration = "0s") -> None:
        super().__init__()
        self.after = _checked(after)


class DeadLetter(Verdict):
    """Sends the message to the DLQ now."""


class FailedAt(Exception):
    """Says which message of a batch failed, counted from 0.

    Those before it are acked, and those after it are delivered again at no cost in attempts. `error` is what a handler
    of that message alone would raise.
    """

    def __init__(self, index: int, error: BaseException) -> None:
        if not isinstance(error, BaseException):
            raise TypeError(f"FailedAt takes an index and an exception, not {error!r}")
        super().__init__(index, error)
        self.index = index
        self.error: BaseException = error.error if isinstance(error, FailedAt) else error


def blame(raised: BaseException, count: int) -> tuple[int, BaseException]:
    """Which of `count` messages failed, and why."""
    if not isinstance(raised, FailedAt):
        return 0, raised
    if isinstance(raised.index, int) and 0 <= raised.index < count:
        return raised.index, raised.error
    error = IndexError(f"the handler failed at index {raised.index!r} of a batch of {count}")
    error.__cause__ = raised
    return 0, error


def to_nack(raised: BaseException) -> NackOptions:
    match raised:
        case Release():
            return {"action": "release", "retry_after": raised.after}
        case Retry():
            return {"error": _sendable(str(raised)), "retry_after": raised.after}
        case DeadLetter():
            return {"error": _sendable(str(raised)), "action": "dead_letter"}
    # Dead letters are grouped by the first line, so the traceback comes after it.
    lines = traceback.format_exception_only(raised) + traceback.format_tb(raised.__traceback__)
    return {"error": _sendable("".join(lines))}


def _sendable(text: str) -> str:
    return text[:_ERROR_CHARS].encode(errors="replace").decode()


def _checked(duration: Duration) -> Duration:
    """A misspelling fails in the handler, where it is logged, and not in a nack that leaves the lease to run out."""
    seconds(duration)
    return duration
