"""Runs one script in a pydantic-monty process of its own, which ends with it."""

from collections.abc import Awaitable, Callable

from pydantic_monty import (
    AsyncFunctionSnapshot,
    AsyncMonty,
    CollectString,
    ExternalResult,
    MontyComplete,
    MontyError,
    MontyRuntimeError,
    MontySyntaxError,
    ResourceLimits,
)

from ..._protocol.errors import ToolError
from ..._settings import Limits

_MAX_ERROR_CHARS = 2000
# Values cross as JSON that the script's process writes, so that one which shares its parts cannot swell in the server.
# `call` has finished when it returns. So calls run in order, also one that the script forgets to await.
_PRELUDE = """
import datetime as _datetime, json as _json
true, false, null = True, False, None
def _plain(value):
    try:
        return value.isoformat() if isinstance(value, (_datetime.date, _datetime.time)) else list(value)
    except TypeError:
        return str(value)
def _dump(value):
    return _json.dumps(value, default=_plain, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
async def _ready(value):
    return value
def call(name, arguments=None):
    return _ready(_json.loads(_call(_dump([name, arguments]))))
"""
_SCRIPT = "<python-input-1>"  # The file name of the session's second piece of code.


async def run(code: str, call: Callable[[str], Awaitable[str]], printed: CollectString, limits: Limits) -> str:
    """The last expression, as JSON. `call` takes and returns JSON. Raises a `ToolError` that names the line."""
    bounds = ResourceLimits(
        max_feed_duration_secs=limits.script_timeout,
        max_memory=limits.max_script_bytes,
        max_suspensions=limits.max_child_calls + 1000,  # Name lookups and sleeps count too.
    )
    try:
        async with AsyncMonty(min_processes=0, max_processes=1) as pool, pool.checkout(limits=bounds) as session:
            await session.feed_run(_PRELUDE)
            step = await session.feed_start(code, print_callback=printed)
            while not isinstance(step, MontyComplete):
                if isinstance(step, AsyncFunctionSnapshot) and step.function_name == "_call":
                    step = await step.resume(await _answer(call, step))
                else:
                    step = await step.resume_auto()  # With no handlers, this refuses files and unknown names.
            value: str = await session.feed_run("_dump(value)", inputs={"value": step.output}, print_callback=printed)
            return value
    except MontyError as error:
        raise ToolError(_explain(error, limits)) from None


async def _answer(call: Callable[[str], Awaitable[str]], step: AsyncFunctionSnapshot) -> ExternalResult:
    try:
        return {"return_value": await call(step.args[0] if step.args and isinstance(step.args[0], str) else "")}
    except ToolError as error:
        return {"exception": RuntimeError(str(error))}


def _explain(error: MontyError, limits: Limits) -> str:
    if not isinstance(error, MontyRuntimeError | MontySyntaxError):
        return "The script's interpreter crashed or hung. Try simpler code, or less data."
    text = error.display("type-msg")[:_MAX_ERROR_CHARS]
    if text.startswith("TimeoutError"):
        text = f"The script computed for over {limits.script_timeout:g} s (Limits.script_timeout)."
    elif text.startswith("MemoryError"):
        text += f". A script has {limits.max_script_bytes:,} bytes (Limits.max_script_bytes). Keep or print less."
    elif "coroutine" in text:
        text += ". Write `await call(...)`."
    frames = [frame for frame in error.traceback() if frame.filename == _SCRIPT]
    return f"Line {frames[-1].line}, `{(frames[-1].source_line or '').strip()[:200]}`: {text}" if frames else text
