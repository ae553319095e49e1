"""The `_meta.ui` of the Apps extension, from the options of a view or a tool."""

import re
from collections.abc import Mapping
from typing import Any

from .._protocol.codec import JsonObject
from .._protocol.content import compact

APPS = "io.modelcontextprotocol/ui"
VIEW_TYPE = "text/html;profile=mcp-app"
AUDIENCES = ("model", "app")

# Hosts paste these into a Content-Security-Policy, where a space, a quote or a semicolon would add rules.
_ORIGIN = re.compile(
    r"(?:https?|wss?)://(?:(?:\*\.)?[A-Za-z0-9-]+(?:\.[A-Za-z0-9-]+)*|\[[0-9A-Fa-f:]+\])(?::(?P<port>[0-9]{1,5}))?"
)
_DOMAIN = re.compile(r"[!-~]+")  # Each host has its own format for a sandbox's domain.
_CSP = {
    "connect_domains": "connectDomains",
    "resource_domains": "resourceDomains",
    "frame_domains": "frameDomains",
    "base_uri_domains": "baseUriDomains",
}
_PERMISSIONS = {
    "camera": "camera",
    "microphone": "microphone",
    "geolocation": "geolocation",
    "clipboard_write": "clipboardWrite",
}


def view_meta(options: Mapping[str, Any]) -> JsonObject:
    csp = {key: _origins(options, option) for option, key in _CSP.items() if option in options}
    permissions: JsonObject = {_PERMISSIONS[name]: {} for name in _choices(options, "permissions", tuple(_PERMISSIONS))}
    domain, border = options.get("domain"), options.get("border")
    if domain is not None and not (isinstance(domain, str) and _DOMAIN.fullmatch(domain)):
        raise ValueError(f"domain={domain!r} must be a host name, in the form that your host documents")
    if not isinstance(border, bool | None):
        raise TypeError("border= takes True or False")
    ui = compact(csp=csp or None, permissions=permissions or None, domain=domain, prefersBorder=border)
    return _with_ui(options, ui)


def tool_meta(options: Mapping[str, Any]) -> JsonObject:
    app, visibility = options.get("app"), _choices(options, "visibility", AUDIENCES)
    if app is not None and not (isinstance(app, str) and app.startswith("ui://") and "{" not in app):
        raise ValueError(f"app={app!r} must be the URI of a view, as in 'ui://helpdesk/chart'")
    if "visibility" in options and not visibility:
        raise ValueError("visibility= needs 'model', 'app' or both")
    meta = _with_ui(options, compact(resourceUri=app, visibility=visibility or None))
    for key in {"csp", "permissions"}.intersection(meta.get("ui", ())):
        raise ValueError(f"hosts read `ui.{key}` from the view, and refuse it on a tool")
    return meta


def _with_ui(options: Mapping[str, Any], ui: JsonObject) -> JsonObject:
    """The `meta=` option with `ui` merged in. Keys that have no option of their own go in `meta={"ui": ...}`."""
    meta = dict(options.get("meta", {}))
    if not isinstance(extra := meta.get("ui", {}), Mapping):
        raise TypeError("`ui` in meta= must be a mapping")
    return {**meta, "ui": _merge(ui, extra, "ui")} if ui else meta


def _merge(own: Any, extra: Any, path: str) -> JsonObject:
    if not (isinstance(own, Mapping) and isinstance(extra, Mapping)):
        raise ValueError(f"`{path}` is set both by an option and in meta=. Keep one")
    shared = {key: _merge(own[key], extra[key], f"{path}.{key}") for key in own if key in extra}
    return {**own, **extra, **shared}


def _strings(options: Mapping[str, Any], option: str) -> list[str]:
    values = options.get(option, ())
    if not isinstance(values, list | tuple) or not all(isinstance(value, str) for value in values):
        raise TypeError(f"{option}= takes a list of strings")
    return list(dict.fromkeys(values))


def _choices(options: Mapping[str, Any], option: str, allowed: tuple[str, ...]) -> list[str]:
    values = _strings(options, option)
    for value in values:
        if value not in allowed:
            raise ValueError(f"{option}= can hold {', '.join(map(repr, allowed))}, but not {value!r}")
    return values


def _origins(options: Mapping[str, Any], option: str) -> list[str]:
    origins = [origin.removesuffix("/") for origin in _strings(options, option)]
    for origin in origins:
        if not (match := _ORIGIN.fullmatch(origin)) or int(match["port"] or 0) > 65535:
            raise ValueError(
                f"{origin!r} in {option}= must be an origin without a path, "
                "such as 'https://api.example.com' or 'https://*.example.com'"
            )
    return origins
