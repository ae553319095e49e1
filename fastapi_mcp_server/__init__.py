"""Serve the Model Context Protocol from FastAPI, with the dependencies that your routes already use."""

from ._call.cancelation import Canceled, CancelToken
from ._call.children import ToolCaller, Tools, get_tools
from ._call.context import CallContext, Cancelation, McpContext, McpIdentity, get_cancelation, get_context, get_identity
from ._call.progress import Progress, ProgressReporter, get_progress
from ._call.questions.ask import Ask, Asker, get_ask
from ._call.questions.forms import Choices
from ._catalog.extension import McpExtension
from ._catalog.group import McpGroup
from ._catalog.handler import CatalogItem
from ._features.audit.log import AuditEntry
from ._features.localization.feature import Localization
from ._features.localization.translations import GettextCatalogs, Translations
from ._features.search.ranker import ToolRanker
from ._features.skills import SkillPage
from ._features.telemetry.records import CallRecord, Diagnostics
from ._protocol.content import (
    Annotations,
    Audio,
    EmbeddedResource,
    Icon,
    Image,
    Message,
    ResourceLink,
    ResourcePage,
    Text,
    ToolResult,
)
from ._protocol.errors import McpError, ResourceNotFound, ToolError
from ._protocol.questions import Declined, InputRequired, Root, Sample
from ._protocol.versions import ProtocolVersion
from ._router import McpRouter
from ._schema.parameters import McpHeader
from ._schema.reshaping import Argument
from ._settings import Cache, Limits, RateLimit
from ._sources.selection import RouteInfo

__all__ = [
    "Annotations",
    "Argument",
    "Ask",
    "Asker",
    "Audio",
    "AuditEntry",
    "Cache",
    "CallContext",
    "CallRecord",
    "CancelToken",
    "Cancelation",
    "Canceled",
    "CatalogItem",
    "Choices",
    "Declined",
    "Diagnostics",
    "EmbeddedResource",
    "GettextCatalogs",
    "Icon",
    "Image",
    "InputRequired",
    "Limits",
    "Localization",
    "McpContext",
    "McpError",
    "McpExtension",
    "McpGroup",
    "McpHeader",
    "McpIdentity",
    "McpRouter",
    "Message",
    "Progress",
    "ProgressReporter",
    "ProtocolVersion",
    "RateLimit",
    "ResourceLink",
    "ResourceNotFound",
    "ResourcePage",
    "Root",
    "RouteInfo",
    "Sample",
    "SkillPage",
    "Text",
    "ToolCaller",
    "ToolError",
    "ToolRanker",
    "ToolResult",
    "Tools",
    "Translations",
    "get_ask",
    "get_cancelation",
    "get_context",
    "get_identity",
    "get_progress",
    "get_tools",
]
