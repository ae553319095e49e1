"""Which operations exist to take or issue a password, a token or a key. A selection leaves those out."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from .._log import logger
from .._protocol.secrets import is_secret_name, words_of
from .._schema.repair import Shape

# The last words of the fields that come with a secret. A model with any other field is a record of something else.
_COMPANIONS = frozenset(
    {"id", "name", "username", "user", "login", "email", "label", "description", "type", "scope", "scopes", "code"}
    | {"expires", "expiry", "expiration", "in", "at", "ttl", "created", "updated", "me", "otp", "uri", "prefix"}
)
_PATH_WORDS = frozenset({"token", "password", "key", "secret", "credential", "login", "auth", "oauth", "session"})


def token_paths(flows: Iterable[Any]) -> set[str]:
    """The paths of the token and refresh URLs of OAuth flows, each given as OpenAPI describes it."""
    urls = (flow.get(key) for flow in flows if isinstance(flow, dict) for key in ("tokenUrl", "refreshUrl"))
    return {"/" + urlsplit(url).path.lstrip("./").rstrip("/") for url in urls if isinstance(url, str) and url}


def secret_purpose(path: str, token_urls: Collection[str], taken: Shape, given: Shape) -> str | None:
    """Why an operation is left out, or None. `taken` has its arguments, and `given` is its response."""
    if any(path.rstrip("/").endswith(url) for url in token_urls if url != "/"):
        return "it issues the tokens of a security scheme"
    if (
        "".join(words_of(path.rstrip("/").rpartition("/")[2])) in ("login", "logout", "signin", "signout")
        and path[-1] != "}"
    ):
        return "it logs a user in or out"
    returned = given.members if "array" in given.types else given
    if len(taken.names) > path.count("{") + 1 and not any(map(is_secret_name, taken.names | returned.names)):
        return None
    in_path = set(words_of(path.replace("{", "/").replace("}", "/")))
    room = 1 if _PATH_WORDS.intersection(word.removesuffix("s") for word in in_path) else 0
    inputs = {name: field for name, field in taken.fields.items() if f"{{{name}}}" not in path}
    if len(inputs) == 1 and (body := next(iter(inputs.values()))).names:
        inputs, taken = body.fields, body
    if (secret := _main_secret(inputs, room)) and (
        room or secret not in taken.optional or "password" in secret.lower()
    ):
        return f"it takes {secret!r}"
    if any(map(is_secret_name, returned.names)) and (secret := _main_secret(returned.fields, room)):
        return f"it returns {secret!r}"
    return None


def report_left_out(reasons: Mapping[str, str], cure: str) -> None:
    if reasons:
        lines = "".join(f"\n- {operation}: {why}" for operation, why in reasons.items())
        logger.warning(
            "These are about passwords, tokens or keys, and are not offered. To offer one, use %s.%s", cure, lines
        )


def _main_secret(fields: dict[str, Shape], room: int) -> str | None:
    """The secret for which these fields exist, if at most `room` of them are about anything else."""
    secrets = sorted(
        name for name, field in fields.items() if is_secret_name(name) and field.types <= {"string", "null"}
    )
    others = [name for name in fields if name not in secrets and not _COMPANIONS.intersection(words_of(name)[-1:])]
    return secrets[0] if secrets and len(others) <= room else None
