"""Apps on a router. The extension has no methods: hosts read a view as a resource, and relay its tool calls."""

from .._call.runtime import MountedEndpoint
from .._call.server import Feature
from .._catalog.catalog import Catalog
from .._catalog.resources import View
from .._catalog.ui import APPS
from .._protocol.codec import JsonObject


class Apps(Feature):
    identifier = APPS

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog

    def capabilities(self) -> JsonObject:
        has_views = any(isinstance(declaration, View) for declaration in self._catalog.declarations())
        return {"extensions": {APPS: {}}} if has_views else {}

    def check(self, endpoint: MountedEndpoint) -> None:
        for tool in self._catalog.members["tool"].values():
            if (uri := tool.app) is not None:
                found, _ = next(self._catalog.match(uri), (None, None))
                if not isinstance(found, View):
                    raise ValueError(
                        f"Tool {tool.name!r} has app={uri!r}, but there is no such view. "
                        f"Declare it with @mcp.view({uri!r})."
                    )
