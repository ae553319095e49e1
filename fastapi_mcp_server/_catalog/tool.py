"""A tool: the same value whether a function, a route, an OpenAPI operation or another server does its work."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Literal

from .._fastapi import EMPTY, GraphContext
from .._protocol.codec import JsonObject
from .._protocol.content import compact
from .._protocol.param_headers import find_mirrors
from .._protocol.shaping import ToolOutput
from .._protocol.versions import STATELESS, ProtocolVersion
from .._schema.json_schema import with_hidden_secrets
from .._schema.reshaping import Argument, reshaped
from .._schema.results import Output
from .._schema.schema_arguments import written_arguments
from .._settings import Limiter
from .declaration import Declaration, warn
from .handler import Plan, Provider
from .options import HINTS, ToolOptions
from .ui import tool_meta

MAX_PORTABLE_NAME = 64  # Model providers refuse longer names.


@dataclass(frozen=True, eq=False, kw_only=True)
class Tool(Declaration):
    kind: ClassVar[str] = "tool"
    allowed: ClassVar[frozenset[str]] = ToolOptions.__optional_keys__
    text_arguments: ClassVar[bool] = False

    read_only: bool | None = None
    destructive: bool | None = None
    idempotent: bool | None = None
    open_world: bool | None = None
    input_schema: Mapping[str, Any] | None = None
    arguments: Mapping[str, Argument] = field(default_factory=dict)
    confirm: bool | Callable[[JsonObject], Any] = False
    internal: bool = False
    rate_limit: Limiter | None = None
    task: bool | Literal["required"] = False
    pinned: bool | None = None
    max_result_chars: Any = EMPTY
    output_schemas: bool | None = None
    text_mirror: bool = True
    app: str | None = None
    show_secrets: bool = False
    own_transaction: bool = False
    is_selected: bool = False
    """True for a tool that came with many others, and that the application did not declare by itself."""
    is_placeholder: bool = False
    """True for the tool that answers for an included server while that is unreachable."""

    @classmethod
    def _as_fields(cls, options: dict[str, Any]) -> dict[str, Any]:
        fields = {**options, "meta": tool_meta(options)}
        fields.pop("visibility", None)
        if options.get("pinned"):  # Claude Code loads other tools only when its model searches for them.
            fields["meta"] = {"anthropic/alwaysLoad": True, **fields["meta"]}
        if "merge" in fields:  # Where it applies, the source has taken it.
            raise TypeError("merge= is for the PUT of a route or an OpenAPI operation")
        return fields

    def __post_init__(self) -> None:
        vars(self)["listed"] = not self.internal

    def _validate(self) -> None:
        super()._validate()
        if self.runner.checks_output or self.response_model is not EMPTY:
            _ = self.output
        if len(self.name) > MAX_PORTABLE_NAME:
            warn(f"Tool {self.name!r}: model providers refuse names of over {MAX_PORTABLE_NAME} characters.")
        if self.runner.takes_any_argument and self.input_schema is None:
            raise TypeError("**keywords cannot be described to a model. Name the parameters, or pass input_schema=")
        if self.confirm and self.opaque_state:
            raise ValueError("confirm= keeps its answer in sealed state, so it cannot be used with opaque_state=True")

    @cached_property
    def fixed(self) -> Provider | None:
        """Solves the arguments whose `value` is a `Depends`."""
        values = {
            f"value_{index}": each.value for index, each in enumerate(self.arguments.values()) if each.is_injected
        }
        return Provider.of("a fixed argument's dependency", values) if values else None

    @property
    def providers(self) -> Sequence[Provider]:
        return [*self.runner.providers, *filter(None, [self.fixed])]

    def _make_plan(self, context: GraphContext) -> Plan:
        plan = super()._make_plan(context)
        if self.input_schema is not None:
            plan.arguments = written_arguments(self.input_schema, plan.arguments)
        plan.arguments = reshaped(plan.arguments, self.arguments, respell=self.input_schema is None)
        plan.mirrors = find_mirrors(plan.arguments.schema)
        return plan

    @cached_property
    def output(self) -> Output:
        return self.runner.output(self.response_model)

    @cached_property
    def output_schema(self) -> JsonObject | None:
        """The output schema that is published. Hosts refuse a success that does not fit it, so every one must."""
        is_checked = self.runner.checks_output or self.response_model is not EMPTY
        if self.output_schemas is False or self.result_limit is not None or not is_checked or not self.output.schema:
            return None
        return with_hidden_secrets(self.output.schema) if self.hides_secrets else self.output.schema

    @cached_property
    def hides_secrets(self) -> bool:
        """A function returns what its author chose to give a model. Other results were made for programs."""
        return self.runner.function is None and not self.show_secrets

    @cached_property
    def encode(self) -> Callable[[Any], ToolOutput]:
        """Converts what the runner returns."""
        return self.output.tool_output if self.text_mirror else self._without_text_copy

    def _without_text_copy(self, value: Any) -> ToolOutput:
        output = self.output.tool_output(value)
        # The Apps extension requires content, for the model and for hosts that show no views.
        return output._replace(mirror=self.app is not None and not output.blocks)

    @cached_property
    def result_limit(self) -> int | None:
        return self.runner.max_result_chars if self.max_result_chars is EMPTY else self.max_result_chars

    @cached_property
    def is_for_models(self) -> bool:
        """False for a tool that only views may call. Hosts enforce that only for the tools in a list."""
        visibility = ui.get("visibility") if isinstance(ui := self.meta.get("ui"), Mapping) else None
        return not isinstance(visibility, list) or "model" in (visibility or ["model"])

    def _entry_fields(self, plan: Plan, version: ProtocolVersion) -> JsonObject:
        hints = compact(**{hint: getattr(self, option) for option, hint in HINTS.items()})
        hints = {**(self.relayed or {}).get("annotations", {}), **hints}
        output = self.output_schema
        if output is not None and output.get("type") != "object" and version not in STATELESS:
            output = None  # Before 2026-07-28, such a schema makes hosts refuse the whole list.
        return compact(inputSchema=plan.arguments.schema, outputSchema=output, annotations=hints or None)


Rule = Callable[[Tool], Tool]
"""Applied once to each tool as it enters a router, whatever its source. It returns the tool or a changed copy."""
