"""The one way in which a feature plugs in. `_router.py` lists a router's features, in order."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from .._catalog.declarations import Declaration
from .._catalog.handler import Handler, Plan
from .._fastapi import Dependencies, DependencyGraph, HandlersRoute
from .._protocol.codec import JsonObject
from .._protocol.jsonrpc import Result
from .._protocol.shaping import ToolOutput
from .._protocol.versions import ALL_VERSIONS, ProtocolVersion
from .call import Call, Outcome
from .question_state import RoundEnded

if TYPE_CHECKING:
    from .server import MountedEndpoint


@dataclass(slots=True)
class Invocation:
    """What a method returns to have one of the application's handlers called."""

    handler: Handler
    arguments: JsonObject
    encode: Callable[[Any], Any]
    """Converts the handler's value. For a `def` handler it runs in a thread, because reading an ORM row can block."""
    finish: Callable[[Any], Awaitable[Result]] | None = None
    """Makes the result from what `encode` returned, unless that is already a `Result` or a `ToolOutput`."""
    _: KW_ONLY
    prepare: Callable[[], Awaitable[None]] | None = None
    """Runs once the call has its slot and its final locale, before the handler's dependencies."""
    strict: bool = False
    check_names: bool = False
    """Whether `arguments` came from the client under these names, so that an unknown one is its mistake."""
    extra: JsonObject | None = None
    """Passed to the handler's `**keywords` as it is."""
    note: str | None = None
    """A text for the model that follows a tool's result."""

    def validate(self, plan: Plan) -> dict[str, Any]:
        return plan.arguments.bind(self.arguments, strict=self.strict, check_names=self.check_names)


class Stream(NamedTuple):
    """What a method returns to go on after its dependencies have closed, as a subscription does."""

    run: Callable[[], Awaitable[Result | None]]


MethodFunction = Callable[[Call], Awaitable[Result | Invocation | Stream | None]]


class Method(NamedTuple):
    """A JSON-RPC method and the revisions that have it. The function runs after the endpoint's dependencies."""

    function: MethodFunction
    versions: frozenset[ProtocolVersion] = ALL_VERSIONS


class Feature:
    """A part of the server that the core does not know. Override what you need: nothing else is called."""

    in_use = True
    """While False, only `changed` is called. `Server.use` turns the feature on."""
    identifier: str | None = None
    """The extension that this feature is, if any. A router cannot have two with one identifier."""
    dependencies: Dependencies = ()
    """Added to the endpoint's dependencies, before the router's own."""

    def methods(self) -> Mapping[str, Method]:
        """The JSON-RPC methods that this feature serves, by name. If two features serve one name, the later wins."""
        return {}

    def http_methods(self) -> Mapping[str, MethodFunction]:
        """How this feature serves a 2025 client's `GET` or `DELETE`, which carry no JSON-RPC message."""
        return {}

    def capabilities(self) -> JsonObject:
        """What to add to the capabilities that the server advertises."""
        return {}

    def needs_identity(self, graphs: Sequence[DependencyGraph]) -> bool:
        """Whether this feature keeps state for each caller. If so, start-up warns of security without `auth=`."""
        return False

    # The life of an app.

    def changed(self, declaration: Declaration) -> None:
        """Called when a tool, resource, prompt or method has been added or removed."""

    def mount(self, app: Any) -> None:
        """Called before an app serves the router: perhaps several times for one app, and also without a lifespan."""

    def check(self, endpoint: "MountedEndpoint") -> None:
        """Raise at start-up for a mistake that only shows once everything is declared."""

    def lifespan(self, app: Any, route: HandlersRoute) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def close(self) -> None:
        """Called when a lifespan has ended, to release what calls have opened on this event loop."""

    # The life of a call, in the order in which `serve.py` calls them. A hook refuses the call by raising.

    async def around_message(self, call: Call, proceed: Callable[[], Awaitable[Outcome]]) -> Outcome:
        """Wraps all of a call. Errors are already outcomes here, so `proceed` raises none, and neither may this."""
        return await proceed()

    async def after_admission(self, call: Call) -> None:
        """Called in every round of every message, once the endpoint's dependencies, such as `auth`, have passed."""

    async def declarations(self, call: Call, kind: str, key: str | None) -> Sequence[Declaration]:
        """Tools, prompts or resources beyond the catalog's, for this caller. With `key`, those that it names."""
        return ()

    async def on_retry(self, call: Call) -> None:
        """Called before `before_slot` if the request has `requestState` or `inputResponses`: answers to questions."""

    async def before_slot(self, call: Call, invocation: Invocation) -> None:
        """Called when the handler is known, before the wait for a slot and before the arguments are validated."""

    async def before_handler(self, call: Call, invocation: Invocation) -> None:
        """Called just before the handler, when its arguments are valid and its dependencies have passed."""

    async def before_result(self, call: Call, output: ToolOutput) -> ToolOutput:
        """A tool's result or error has passed the sanitizer. Returns what to send. A success has not yet committed."""
        return output

    async def after_pause(self, call: Call, pause: RoundEnded) -> Result | None:
        """Called when a call has rolled back in order to ask a question or to become a task.

        The first feature to return a result ends the request with it. If none does, the call runs again.
        """
        return None

    async def after_questions(self, call: Call, outcome: Outcome) -> None:
        """A call that asked questions, or brought answers, has ended. Its reply is not sent yet. This may not raise."""

    async def translate(self, call: Call, documents: Sequence[bytes]) -> Mapping[bytes, bytes] | None:
        """Map JSON documents to their translations, or return None if the lookup failed. Only one feature is asked."""
        return {}


class Hooks:
    """The features that override each hook of a call, so that a call pays only for those."""

    def __init__(self, features: Sequence[Feature]) -> None:
        def overriding(name: str) -> list[Feature]:
            return [feature for feature in features if getattr(type(feature), name) is not getattr(Feature, name)]

        self.around_message = overriding("around_message")
        self.after_admission = overriding("after_admission")
        self.declarations = overriding("declarations")
        self.on_retry = overriding("on_retry")
        self.before_slot = overriding("before_slot")
        self.before_handler = overriding("before_handler")
        self.before_result = overriding("before_result")
        self.after_pause = overriding("after_pause")
        self.after_questions = overriding("after_questions")
        self.translate = overriding("translate")
