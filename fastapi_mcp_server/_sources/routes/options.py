"""The options of `mcp.expose`."""

from collections.abc import Sequence

from ..._catalog.options import ToolOptions


class ExposeOptions(ToolOptions, total=False):
    method: str
    """Which HTTP method, if the function serves several."""
    path: str
    """Which path, with its prefixes, if the function serves several."""
    scopes: Sequence[str]
    """Scopes that a caller of the tool needs, beyond the route's own. Needs `auth`."""
