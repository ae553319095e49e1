"""One call of a tool, whatever its source. The steps read downward, in `call_tool` and then in `finish`."""

from dataclasses import dataclass, replace
from typing import Any

from pydantic_core import from_json

from .._catalog.handler import Plan
from .._catalog.tool import Tool
from .._fastapi import is_async
from .._log import logger
from .._protocol.client import TASKS, missing_capabilities
from .._protocol.codec import JsonObject, parse_digits
from .._protocol.content import ToolResult
from .._protocol.hosts import quirks_of
from .._protocol.jsonrpc import Result, optional, required
from .._protocol.param_headers import check_arguments
from .._protocol.secrets import HIDDEN, hide_in_output
from .._protocol.shaping import LARGE_RESULT_CHARS, ToolOutput, as_content_alone, count_chars, tool_result
from .._schema.arguments import InvalidArguments, as_json
from .._schema.decimals import keep_digits
from .._schema.results import InvalidResult, unencodable, whole_output
from . import access, invoke
from .call import TRANSPORT_KEY, Call
from .context import CallContext
from .errors import FailedResult, SanitizerFailed
from .questions.confirm import confirm
from .threads import in_thread

_WRITTEN_BACK = (
    f"{HIDDEN} stands for a secret, and would replace it. Leave the whole field out, or ask the user for the real "
    "value. Cutting it out of a text or a list would erase the secret"
)


@dataclass(slots=True, kw_only=True)
class ChildResult(Result):
    """A child call's result, which goes to its parent and so is not encoded."""

    output: ToolOutput


async def call_tool(call: Call) -> Result:
    server, target, params = call.server, call.target, call.message.params
    target.has_begun = False
    name = target.name = required(params, "name", str)
    target.arguments = optional(params, "arguments", dict) or {}

    # Find. Behind tool search, the target becomes the tool that the client named in its arguments.
    tool: Tool | None = server.catalog.members["tool"].get(name)
    if server.find_tool is not None and call.parent is None:
        tool = await server.find_tool(call, name)
    elif tool is None or tool.internal or tool.predicates or call.message.version not in tool.versions:
        tool = await access.find(call, "tool", name)
    assert tool is not None
    target.declaration, plan, sent = tool, call.plan(tool), target.arguments

    # Check the caller and the request.
    if call.login is not None:
        access.require_changes(call, tool)
    if call.guard is not None:
        call.guard(tool)
    if plan.graph.scopes:
        access.require_scopes(call, tool)
    if plan.mirrors or server.settings.strict_headers:
        _check_headers(call, tool, plan, sent)
    if tool.requires or call.message.has_answers:
        await invoke.begin(call, tool)
    becomes_task = bool(tool.task) and _becomes_task(call, tool)
    if server.charge is not None:
        await server.charge(call, tool)

    await call.delivery.take_turn(call, tool.timeout)

    # Arguments: the caller's, and the fixed ones.
    if plan.arguments.shape.has_decimals and call.message.read_digits:
        sent = target.arguments = keep_digits(sent, plan.arguments, lambda: _with_digits(call))
    if server.load_uploads is not None:
        sent = await server.load_uploads(call, tool, sent)
    injected = tool.fixed and list((await invoke.solve(call, call.plan(tool.fixed), {})).values())
    strict = server.settings.strict_arguments
    values, arguments = plan.arguments.bind(sent, strict=strict, unknown="refuse", injected=injected)
    if tool.hides_secrets and not tool.read_only and HIDDEN.encode() in as_json(arguments):
        raise InvalidArguments([_WRITTEN_BACK])

    # Dependencies. They can refuse the call, so they run before the user is asked and before a task is stored.
    values = await invoke.solve(call, plan, values)
    if tool.confirm:
        await confirm(call, tool, plan.arguments.as_published(arguments))
    if becomes_task and server.defer is not None:
        call.check()
        server.defer(call, tool)
    if tool.runner.runs_as_subrequest or (plan.graph.tree is not None and _only_calls_tools(call, tool, plan)):
        call.check()
        await call.solver.close()

    target.has_begun = True
    output = await invoke.run(call, tool, plan, arguments, values, tool.encode)
    if output.is_error:
        raise FailedResult(output)
    return await finish(call, output)


async def finish(call: Call, output: ToolOutput) -> Result:
    """The last steps of a result, before its dependencies commit, and of an error, after they have rolled back."""
    server, tool = call.server, call.target.declaration
    if output.is_error and call.target.has_begun and tool is not None:
        output = output.with_text(call.plan(tool).arguments.in_published_names)
    hides = call.relays_secrets or (isinstance(tool, Tool) and tool.hides_secrets)
    if call.parent is not None and call.is_internal:
        # The application's code needs the real values to write them back. What it then returns is cleaned.
        call.parent.secrets, call.parent.relays_secrets = (
            call.parent.secrets + call.secrets,
            call.parent.relays_secrets or hides,
        )
    elif hides or call.secrets:
        output = hide_in_output(
            output, call.secrets, only_known=not hides or (isinstance(tool, Tool) and tool.show_secrets)
        )
    if server.sanitizer is not None and not call.is_internal:
        output = await _sanitize(call, server.sanitizer, output)
    if call.parent is not None:
        return ChildResult(output=output)
    try:
        if call.target.narrow is not None and not output.is_error:
            output = call.target.narrow(output)
        if server.trim is not None and isinstance(tool, Tool) and tool.result_limit is not None:
            output = await server.trim(call, tool, output)
        if output.blocks and output.structured and _needs_content_alone(call, tool, output):
            output = as_content_alone(output)
        result = tool_result(output, call.message.version)
    except (TypeError, ValueError) as error:
        raise InvalidResult(unencodable(error)) from None
    if len(result.members) > LARGE_RESULT_CHARS and isinstance(tool, Tool):
        _warn_if_large(call, tool, output)
    return result


def _needs_content_alone(call: Call, tool: Any, output: ToolOutput) -> bool:
    """Whether the host would drop the content for the data, which no output schema or view demands."""
    is_optional = output.is_error or (output.mirror and (call.is_indirect or tool.output_schema is None))
    return is_optional and quirks_of(call.message.client_info).prefers_data and not CallContext(call).shows_views


def _check_headers(call: Call, tool: Tool, plan: Plan, sent: JsonObject) -> None:
    """Compare the `Mcp-Param-*` headers with the arguments that they repeat."""
    if (is_required := call.delivery.requires_headers) is not None:
        # The stdio bridge writes these headers itself, and knows only the catalog's tools, not an included server's.
        is_unknown = call.is_indirect or (TRANSPORT_KEY in call.scope and tool.relayed is not None)
        strict, is_required = call.server.settings.strict_headers, is_required and not is_unknown
        check_arguments(call.message.headers, plan.mirrors, sent, required=is_required, refuse_unknown=strict)


def _becomes_task(call: Call, tool: Tool) -> bool:
    if call.delivery.task_id is not None or call.parent is not None:
        return False
    takes_tasks = call.message.stateless and call.supports(TASKS)
    if tool.task == "required" and not takes_tasks:
        raise missing_capabilities([TASKS], call.message.version)
    return takes_tasks


def _with_digits(call: Call) -> Any:
    """The arguments again, with each fraction as its source text."""
    assert call.message.read_digits is not None
    arguments = call.message.read_digits()["params"]["arguments"]
    inner = arguments["arguments"] if call.is_indirect else arguments
    return parse_digits(inner.encode()) if isinstance(inner, str) else inner  # A model can send an object as text.


def _only_calls_tools(call: Call, tool: Tool, plan: Plan) -> bool:
    """Whether a tool takes `Tools`, and nothing but `auth` holds anything open for it.

    That can then close, so that the call holds no pooled connection or lock while its children wait for one.
    """
    if call.round is None or call.round.children is None or call.endpoint.guards_hold_resources:
        return False
    return not any(each.graph.has_teardown for each in (plan, *map(call.plan, tool.providers)))


async def _sanitize(call: Call, sanitizer: Any, output: ToolOutput) -> ToolOutput:
    """The text copy of structured content is made afterwards, so that it cannot keep what the sanitizer removed."""
    structured = None if output.structured is None else from_json(output.structured)
    seen = ToolResult(output.blocks, structured=structured, is_error=output.is_error, meta=output.meta)
    context = CallContext(call)
    try:
        clean = await (sanitizer(seen, context) if is_async(sanitizer) else in_thread(sanitizer, seen, context))
        if not isinstance(clean, ToolResult):
            raise TypeError(f"A sanitizer must return a ToolResult, not {type(clean).__name__}.")
        # A sanitizer that builds a new result must not turn a call that rolled back into a success.
        cleaned = whole_output(replace(clean, is_error=clean.is_error or output.is_error))
    except Exception as error:
        raise SanitizerFailed from error
    return cleaned._replace(mirror=output.mirror, is_wrapped=cleaned.is_wrapped or output.is_wrapped)


def _warn_if_large(call: Call, tool: Tool, output: ToolOutput) -> None:
    """Log one warning for each tool that has no limit and returns more than hosts take."""
    if tool.max_result_chars is not Tool.max_result_chars or (key := f"large result {tool.name}") in call.server.warned:
        return
    if (chars := count_chars(output)) > LARGE_RESULT_CHARS:
        call.server.warned.add(key)
        logger.warning(
            "Tool %r returned %s characters, and hosts cut a result of over %s or move it to a file. "
            "Pass max_result_chars= to the tool or the router, and models can read such results in parts.",
            *(tool.name, f"{chars:,}", f"{LARGE_RESULT_CHARS:,}"),
        )
