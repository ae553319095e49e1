"""How much callers can hold at once, and whose turn is next."""

import asyncio
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._protocol.errors import RATE_LIMITED, Rejection, unavailable
from .._settings import Limits

_RESERVED_SLOTS = 1 / 16  # Enough for many newcomers at once, while a lone caller still gets nearly every slot.


class Quota:
    """Counts something that callers hold, with one limit in all and one for each identified caller."""

    def __init__(self, limit: int, when_full: str, caller_limit: int, when_caller_is_full: str) -> None:
        self.used = 0
        self._by_owner: Counter[str] = Counter()
        self._limit, self._when_full = limit, when_full
        self._caller_limit, self._when_caller_is_full = caller_limit, when_caller_is_full

    @contextmanager
    def hold(self, owner: str) -> Iterator[None]:
        """Take one for the length of the block, or raise a 503 or a 429."""
        if self.used >= self._limit:
            raise unavailable(self._when_full)
        if owner and self._by_owner[owner] >= self._caller_limit:
            raise Rejection(429, RATE_LIMITED, self._when_caller_is_full, headers={"retry-after": "1"})
        self.used += 1
        self._by_owner[owner] += 1
        try:
            yield
        finally:
            self.used -= 1
            self._by_owner[owner] -= 1
            if not self._by_owner[owner]:
                del self._by_owner[owner]


class FairSemaphore:
    """Shares `size` units among callers. Whoever holds least goes next, and one caller's requests stay in order.

    Only a caller who holds nothing can take from the last `reserved` units, so a newcomer need not wait for work that
    may never end. Unlike `asyncio.Semaphore`, this bounds its queue and belongs to no event loop.
    """

    def __init__(self, size: int, reserved: int, max_waiting: int, when_full: str) -> None:
        self.used = 0
        self.waiting = 0
        self._size, self._reserved, self._max_waiting, self._when_full = size, reserved, max_waiting, when_full
        self._held: dict[str, int] = {}
        self._queues: dict[str, dict[asyncio.Future[None], int]] = {}
        self._refused: set[asyncio.Future[None]] = set()
        self._lock = threading.Lock()

    async def acquire(self, owner: str, units: int = 1) -> None:
        """Wait for `units`, or raise a 503."""
        with self._lock:
            if not self._queues and self._take(owner, units):
                return
            turn = asyncio.get_running_loop().create_future()
            self._queues.setdefault(owner, {})[turn] = units
            self.waiting += 1
            self._hand_out()
            if self.waiting > self._max_waiting:
                self._refuse_one(owner)
        try:
            await turn
        except BaseException:
            with self._lock:
                if turn in self._queues.get(owner, ()):
                    self._leave(owner, turn)
                elif turn not in self._refused:
                    self._give_back(owner, units)  # The turn came together with the cancelation.
                self._refused.discard(turn)
                self._hand_out()
            raise
        if turn in self._refused:
            self._refused.remove(turn)
            raise unavailable(self._when_full)

    def release(self, owner: str, units: int = 1) -> None:
        with self._lock:
            self._give_back(owner, units)
            if self._queues:
                self._hand_out()

    def _take(self, owner: str, units: int) -> bool:
        held = self._held.get(owner, 0)
        if self.used + units > (self._size - self._reserved if held else self._size):
            return False
        self.used += units
        self._held[owner] = held + units
        return True

    def _give_back(self, owner: str, units: int) -> None:
        self.used -= units
        if left := self._held.pop(owner) - units:
            self._held[owner] = left

    def _hand_out(self) -> None:
        while self._queues and self.used < self._size:
            owner = min(self._queues, key=lambda name: self._held.get(name, 0))
            turn, units = next(iter(self._queues[owner].items()))
            if not self._take(owner, units):
                return
            self._leave(owner, turn)
            if owner in self._queues:
                self._queues[owner] = self._queues.pop(owner)  # Callers who hold the same amount take turns.
            _wake(turn)

    def _refuse_one(self, newest: str) -> None:
        """The caller with the longest queue loses its last place, so that one caller cannot keep the queue full."""
        owner = max([newest, *self._queues], key=lambda name: len(self._queues[name]))
        turn = next(reversed(self._queues[owner]))
        self._leave(owner, turn)
        self._refused.add(turn)
        _wake(turn)

    def _leave(self, owner: str, turn: asyncio.Future[None]) -> None:
        self.waiting -= 1
        del self._queues[owner][turn]
        if not self._queues[owner]:
            del self._queues[owner]


def _wake(turn: asyncio.Future[None]) -> None:
    def wake() -> None:
        if not turn.done():
            turn.set_result(None)

    with suppress(RuntimeError):  # The waiter's loop has closed.
        turn.get_loop().call_soon_threadsafe(wake)


class Capacity:
    """What the calls of one router share. Without `auth` all callers count as one, so nothing is reserved."""

    def __init__(self, limits: Limits, has_auth: bool) -> None:
        running, waiting = limits.max_running_calls, limits.max_waiting_calls
        self.slots = FairSemaphore(
            running,
            int(running * _RESERVED_SLOTS + 0.5) if has_auth else 0,
            waiting,
            f"The server is at capacity: up to {running} calls are running (Limits.max_running_calls) and "
            f"{waiting} are waiting (Limits.max_waiting_calls). Try again shortly.",
        )
        total = max(limits.max_total_body_bytes, limits.max_body_bytes)
        self.body_bytes = FairSemaphore(
            total,
            min(limits.max_body_bytes, total // 4) if has_auth else 0,
            waiting,
            f"The server is at capacity: large bodies fill {total} bytes (Limits.max_total_body_bytes) and "
            f"{waiting} more are waiting (Limits.max_waiting_calls). Try again shortly.",
        )
        self.waiting_for_threads = 0
        """Requests that wait to run the endpoint's `def` dependencies."""
        self.awaiting_answers = Quota(
            max(waiting, 1),
            "Too many calls are waiting for answers (Limits.max_waiting_calls). Try again shortly.",
            limits.max_questions_per_caller,
            f"This caller has {limits.max_questions_per_caller} calls that wait for answers "
            "(Limits.max_questions_per_caller).",
        )
