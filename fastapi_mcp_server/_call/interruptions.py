"""Converting cancelations and open questions to exceptions, because dependencies roll back on `except Exception`."""

from .cancelation import Canceled, Reason
from .question_state import RoundEnded, Unanswered


def as_exception(error: BaseException, canceled: Reason | None) -> BaseException:
    """What dependencies are to see in place of `error`. `canceled` is why the work was interrupted, if it was."""
    if isinstance(error, KeyboardInterrupt | GeneratorExit):
        return error
    if canceled is not None:
        return error if isinstance(error, Canceled) else Canceled(canceled)
    is_question = isinstance(error, BaseExceptionGroup) and error.subgroup(Unanswered) is not None
    return RoundEnded() if is_question or isinstance(error, Unanswered) else error


def unwrap(error: BaseException) -> BaseException:
    """Take a single exception out of its nested `ExceptionGroup`s. A group of several is returned as it is."""
    while isinstance(error, BaseExceptionGroup) and len(error.exceptions) == 1:
        error = error.exceptions[0]
    return error


def drop_tracebacks(error: BaseException) -> None:
    """Let go of the frames behind an exception that has been dealt with.

    Frames and exceptions refer to each other, so the request's data in them would stay until a garbage collection.
    """
    seen: set[int] = set()
    pending: list[BaseException | None] = [error]
    while pending:
        if (current := pending.pop()) is not None and id(current) not in seen:
            seen.add(id(current))
            current.with_traceback(None)
            members = current.exceptions if isinstance(current, BaseExceptionGroup) else ()
            pending += [current.__cause__, current.__context__, *members]
