"""What a host keeps from its model or its user, where no capability says so. `make test-hosts` checks each entry."""

from typing import NamedTuple

from .codec import JsonObject


class Quirks(NamedTuple):
    """These change only how something is worded, and never what is allowed: a client can give itself any name."""

    drops_constraints: bool = False
    """Its model sees no defaults, bounds, formats or patterns in an input schema."""
    prefers_data: bool = False
    """If a result has structured data, its model does not get the text."""
    hides_403: bool = False
    """It neither gets the scope that a 403 asks for, nor passes on the response's words."""
    shows_true_false: bool = False
    """It shows a form's boolean as a choice of "True" and "False"."""


_BY_CLIENT_NAME = {
    "claude-code": Quirks(prefers_data=True),
    "codex-mcp-client": Quirks(drops_constraints=True, prefers_data=True, hides_403=True, shows_true_false=True),
    "gemini-cli-mcp-client": Quirks(hides_403=True),
    "opencode": Quirks(hides_403=True),
}


def quirks_of(client_info: JsonObject | None) -> Quirks:
    return _BY_CLIENT_NAME.get(str((client_info or {}).get("name")), Quirks())
