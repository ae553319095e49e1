"""How a handler learns that its work is no longer wanted."""

import threading
from typing import Literal

Reason = Literal["timeout", "disconnected", "canceled", "shutdown"]


class Canceled(Exception):
    """What `yield` dependencies see when a call is canceled, and what `raise_if_canceled` raises."""

    def __init__(self, reason: Reason) -> None:
        super().__init__(f"The call was canceled ({reason}).")
        self.reason = reason


class CancelToken:
    """Says whether the call has been canceled, and why. A `def` handler cannot be interrupted, so it asks.

    ```python
    @mcp.tool
    def reindex(cancelation: Cancelation) -> None:
        for batch in batches:
            cancelation.raise_if_canceled()
    ```
    """

    def __init__(self) -> None:
        self.reason: Reason | None = None
        """`"timeout"`, `"disconnected"`, `"canceled"` (by the client) or `"shutdown"`. None until then."""
        self.message: str | None = None
        """The client's own words, if it gave any."""
        self._event = threading.Event()

    @property
    def canceled(self) -> bool:
        """Whether the call has been canceled."""
        return self.reason is not None

    def raise_if_canceled(self) -> None:
        """Raise `Canceled` if the call has been."""
        if self.reason is not None:
            raise Canceled(self.reason)

    def wait_sync(self, timeout: float) -> bool:
        """In a `def` handler, sleep for up to `timeout` seconds. Returns True, at once, when the call is canceled."""
        return self._event.wait(timeout)

    def cancel(self, reason: Reason = "canceled", message: str | None = None) -> None:
        """Mark the token as canceled, as a test does with one that it supplies. The first reason stays."""
        if self.reason is None:
            self.message, self.reason = message, reason
            self._event.set()
