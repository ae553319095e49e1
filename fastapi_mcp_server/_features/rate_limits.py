"""Rate limits: a token bucket for each caller."""

import hashlib
import math
from weakref import WeakKeyDictionary

from .._call.call import Call
from .._call.context import CallContext
from .._call.server import Feature, Server
from .._catalog.tool import Tool
from .._protocol.codec import JsonObject
from .._protocol.errors import RATE_LIMITED, Rejection
from .._settings import Limiter, RateLimit


class RateLimits(Feature):
    def __init__(self, server: Server, for_tools: Limiter | None, for_requests: Limiter | None) -> None:
        self._server = server
        self._for_tools = for_tools
        self._for_requests = for_requests
        self._bucket_names: WeakKeyDictionary[RateLimit, str] = WeakKeyDictionary()
        self._name_buckets(for_tools, "tools")
        self._name_buckets(for_requests, "requests")
        server.catalog.rules.append(self._note_limit)
        if for_tools is not None:
            server.charge = self._charge_tool

    def _name_buckets(self, limiter: Limiter | None, name: str) -> None:
        """A limit's buckets are named after its first use, because that name is the same in every worker."""
        if isinstance(limiter, RateLimit):
            self._bucket_names.setdefault(limiter, name)
            self.needs_identity = True

    def _note_limit(self, tool: Tool) -> Tool:
        if tool.rate_limit is not None:
            self._name_buckets(tool.rate_limit, f"tool {tool.name}")
            self._server.charge = self._charge_tool
        return tool

    def capabilities(self) -> JsonObject:
        """An application's own limiter gets the `CallContext`, and so can log to the client."""
        tools = self._server.catalog.members["tool"].values()
        limiters = [self._for_tools, self._for_requests, *(tool.rate_limit for tool in tools)]
        return {} if all(isinstance(limiter, RateLimit | None) for limiter in limiters) else {"logging": {}}

    async def _charge_tool(self, call: Call, tool: Tool) -> None:
        limiter = tool.rate_limit or self._for_tools
        if limiter is not None and not _is_repeat(call) and not await _continues_paid_call(call):
            await self._charge(call, limiter)

    async def _charge(self, call: Call, limiter: Limiter) -> None:
        """Raise a 429 unless the caller may go on."""
        if isinstance(limiter, RateLimit):
            wait = await self._take(call, limiter)
            allowance = f" of {limiter.calls} per {limiter.per:g} s"
        else:
            verdict = await limiter(CallContext(call))
            if isinstance(verdict, bool) or not math.isfinite(verdict or 0):
                raise TypeError("A rate limiter must return None to allow a call, or the seconds to wait.")
            wait, allowance = verdict or 0, ""
        if wait > 0:
            seconds = math.ceil(wait)
            message = f"The rate limit{allowance} is exceeded. Try again in {seconds} s."
            raise Rejection(429, RATE_LIMITED, message, {"retryAfter": seconds}, {"retry-after": str(seconds)})

    async def _take(self, call: Call, limit: RateLimit) -> float:
        key = "rate:" + hashlib.sha256(f"{self._bucket_names[limit]}\0{call.caller}".encode()).hexdigest()
        try:
            return await call.server.bus.take(key, limit.calls / limit.per, limit.burst or limit.calls)
        except Rejection:
            if limit.fail_open:
                return 0
            raise


class RequestRateLimits(RateLimits):
    """For a router that also has `request_rate_limit=`."""

    async def after_admission(self, call: Call) -> None:
        # A session's GET stream has no id, but is as much work as `subscriptions/listen`.
        is_work = call.message.is_request or (call.scope["method"] == "GET" and call.message.error is None)
        if self._for_requests is not None and is_work and call.parent is None and not _is_repeat(call):
            await self._charge(call, self._for_requests)


def _is_repeat(call: Call) -> bool:
    """A request pays once, however many rounds the server runs for it."""
    return call.round is not None and call.round.is_repeat


async def _continues_paid_call(call: Call) -> bool:
    """Whether this request is the first to bring back a question's sealed state. A replay of it pays again."""
    if call.questions is None or not call.questions.rounds:
        return False
    key = "round:" + hashlib.sha256(call.message.params["requestState"].encode()).hexdigest()
    try:
        return not await call.server.bus.take(key, 1 / call.limits.state_lifetime, 1)
    except Rejection:
        return False
