"""Background tasks. They run after the reply, unless they use a `yield` dependency, which closes before it."""

import gc
from collections.abc import Collection
from types import FunctionType, ModuleType
from typing import Any

from .._log import logger
from .call import SCOPE_KEY, Call, Outcome

_MAX_DEPTH = 6  # A task, its arguments, a service, its repository and its session, with the dicts between them.
_MAX_OBJECTS = 10_000
_PLAIN = (str, bytes, int, float, type(None), type, ModuleType, Call)


async def run_before_teardown(call: Call) -> None:
    """Run the tasks that hold the value of an open dependency, so that their writes commit with it, as on a route."""
    background = call.solver.background
    opened = {id(value) for value in call.solver.yielded() if not isinstance(value, _PLAIN)}
    if background is None or not opened:
        return
    early = [task for task in background.tasks if _reaches(task, opened)]
    background.tasks = [task for task in background.tasks if task not in early]
    for task in early:
        call.leave_slot()
        try:
            await task()
        except Exception:
            logger.exception("A background task failed.")


def _reaches(task: Any, opened: Collection[int]) -> bool:
    level = [task.func, *task.args, *task.kwargs.values()]
    seen: set[int] = set()
    for _ in range(_MAX_DEPTH):
        level = [each for each in level if not isinstance(each, _PLAIN) and id(each) not in seen][:_MAX_OBJECTS]
        # A row of SQLAlchemy's knows its session only by a number.
        if any(id(each) in opened or hasattr(type(each), "__mapper__") for each in level):
            return True
        seen.update(map(id, level))
        level = [inner for each in level for inner in _held_by(each)]
    return False


def _held_by(value: Any) -> list[Any]:
    if isinstance(value, FunctionType):  # Not its globals, through which everything can be reached.
        return [*gc.get_referents(*value.__closure__ or ()), *(value.__defaults__ or ())]
    return gc.get_referents(value)


async def run_background(call: Call, outcome: Outcome) -> None:
    """Run the other tasks of the call and of its children, as far as each has committed."""
    own = call.solver.background if outcome.kind == "committed" else None
    for background in filter(None, [*call.background_of_children, own]):
        try:
            await background()
        except Exception:
            logger.exception("A background task failed.")
    forget(call)


def forget(call: Call) -> None:
    call.scope.pop(SCOPE_KEY, None)  # This reference cycle would keep the arguments until a garbage collection.
    call.request.scope.pop(SCOPE_KEY, None)  # With the app's own credential, dependencies have a copy of the scope.
