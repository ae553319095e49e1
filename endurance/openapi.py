"""Call every operation of an OpenAPI document, and hold what reaches a local mock against the document."""

import base64
import email.policy
import json
import re
import time
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from fastapi import FastAPI, Request

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server._schema.reshaping import _respelled
from fastapi_mcp_server.testing import McpTestClient
from tests.support.apps import app_of
from tests.support.servers import serve_in_thread

from .documents import METHODS, NOTHING, File, Values, follow, included, read, validator_class

FORM, MULTIPART = "application/x-www-form-urlencoded", "multipart/form-data"
DELIMITERS = {"spaceDelimited": " ", "pipeDelimited": "|", "ssv": " ", "pipes": "|", "tsv": "\t"}
DEPTHS = (0, 2, 4)  # One call with what is required, and two with optional fields to these depths.


class Wrong(Exception):
    pass


def configure(parser):
    parser.add_argument("documents", nargs="+", type=Path, help="JSON or YAML files")
    parser.add_argument("--only", default="", help="a pattern that `METHOD /path` must hold")
    parser.add_argument("--every", type=int, default=1, help="check only each nth operation")


def run(options, report):
    mock, seen = FastAPI(), []

    @mock.api_route("/{rest:path}", methods=[method.upper() for method in METHODS])
    async def record(request: Request):
        seen.append((request, await request.body()))
        return {}

    with serve_in_thread(mock) as url:
        for file in options.documents:
            failures, total = check_document(file.resolve(), url, seen, options)
            for operation, reason in failures.items():
                print(f"  {operation}: {reason[:400]}")
            passed = total - len(failures)
            report.check(f"{file.name}: {passed} of {total} operations are sent as described", passed >= 0.99 * total)


def server_of(holder):
    for server in holder.get("servers", ())[:1]:
        return re.sub("{(.*?)}", lambda name: server["variables"][name[1]]["default"], server["url"]).rstrip("/")  # noqa: B023
    return None


def check_document(file, url, seen, options):
    document = read(file)
    operations = {
        f"{method.upper()} {path}": (follow(item), follow(spec))
        for path, item in document["paths"].items()
        for method, spec in follow(item).items()
        if method in METHODS
    }
    chosen = [name for name in operations if re.search(options.only, name)][:: options.every]
    names, main = {name: f"op{index}" for index, name in enumerate(chosen)}, server_of(document)
    homes = {name: server_of(spec) or server_of(item) or main for name, (item, spec) in operations.items()}
    prefixes = {server: f"/server{index}" for index, server in enumerate(dict.fromkeys([main, *homes.values()]))}
    mcp, start = McpRouter(tool_search=False), time.process_time()
    left_out = mcp.expose_openapi(
        file,
        base_url=url + prefixes[main],
        servers={server: url + prefix for server, prefix in prefixes.items() if server != main and "//" in server},
        credentials=lambda: "the-services-token",
        where=lambda route: f"{route.method} {route.path}" in names,
        # A PUT would otherwise read the stored object first, and routes that issue secrets would be left out.
        options=lambda route: (
            {"name": names[f"{route.method} {route.path}"], "show_secrets": True}
            | ({"merge": False} if route.method == "PUT" else {})
        ),
    )
    print(f"{file.name}: {len(chosen)} operations loaded in {time.process_time() - start:.1f} s of CPU")
    failures, withheld = {name: f"left out: {reason}" for name, reason in left_out.items()}, Counter()
    with McpTestClient(app_of(mcp), timeout=600) as client:
        offered = {tool["name"]: tool["inputSchema"].get("properties", {}) for tool in client.list_tools()}
        for name in (name for name in chosen if name not in failures):
            try:
                for depth in DEPTHS:
                    for call in Call.variants(document, name, *operations[name], depth):
                        seen.clear()
                        reply = client.call_tool(names[name], call.arguments(offered[names[name]], withheld))
                        if len(seen) != 1:
                            raise Wrong(f"{len(seen)} requests: {' '.join(str(reply.error or reply.text).split())}")
                        call.check(*seen[0], prefixes[homes[name]])
            except Wrong as error:
                failures[name] = str(error)
    if withheld:
        print(f"  Headers that are no arguments: {', '.join(withheld)}")
    return failures, len(chosen)


class Call:
    """Valid values for one operation, made from the document and not from the tool's schema."""

    @classmethod
    def variants(cls, document, name, item, spec, depth):
        listed = map(follow, [*item.get("parameters", ()), *spec.get("parameters", ())])
        parameters = list({(each["in"], each["name"]): each for each in listed}.values())
        body = follow(spec.get("requestBody", {}))
        kinds = spec.get("consumes", document.get("consumes", ["application/json"]))
        for each in (each for each in parameters if each["in"] == "body"):
            body = {**each, "content": dict.fromkeys(kinds, each)}
        if fields := {each["name"]: each for each in parameters if each["in"] == "formData"}:
            schema = {"properties": fields, "required": [key for key, each in fields.items() if each.get("required")]}
            body = {
                "required": True,
                "content": {kind: {"schema": schema, "encoding": fields} for kind in kinds if "form" in kind},
            }
        content = body.get("content", {}) if depth or body.get("required") else {}
        first = min(
            content, key=lambda k: ("json" not in k, "json-patch" in k, k != MULTIPART, k != FORM), default=None
        )
        for kind in dict.fromkeys([first, *(content.keys() & {MULTIPART})]):
            call = cls(document, name, parameters, content, kind, depth)
            if kind == first or has_file(call.body):
                yield call

    def __init__(self, document, name, parameters, content, kind, depth):
        self.method, self.path = name.split(" ", 1)
        self.is_swagger, self.content, self.kind = "swagger" in document, content, kind
        self.validator, self.values = validator_class(document), Values(f"{name} {depth}")
        self.parameters = []
        for each in sorted(parameters, key=lambda each: each["in"] != "path"):
            if each["in"] in ("path", "query", "header") and (depth or each.get("required")):
                text = {"path": "/é&+%" if each.get("x-multi-segment") else " é&+%", "header": " &=+/%"}
                options = {"text": text.get(each["in"], " é&=+/%" if each.get("type") != "array" else "é&=+/%")}
                schema = next(iter(each["content"].values()), {}) if "content" in each else each
                self.parameters.append((each, self.valid(schema.get("schema", schema), max(depth, 1), **options)))
        self.body = NOTHING
        if kind:
            is_raw = "json" not in kind and kind not in (FORM, MULTIPART, "*/*")
            schema = (
                {"type": "array", "items": {"type": "object"}}
                if kind == "application/json-patch+json" and follow(content[kind]["schema"]).get("type") == "object"
                else content[kind].get("schema", {})
            )
            self.body = self.valid(schema, depth, files=kind == MULTIPART or is_raw)

    def valid(self, schema, depth, **options):
        for attempt in range(12):
            value = self.values.make([schema], depth - attempt // 3, **options)
            if (error := next(self.validator(schema).iter_errors(value), None)) is None:
                return value
        raise Wrong(f"the checker finds no valid value: {error.json_path}: {error.message[-200:]}")

    def arguments(self, offered, withheld):
        arguments = {}

        def add(place, name, value):
            name = f"{place}_{name}" if name in arguments or (has_file(value) and f"body_{name}" in offered) else name
            name = name if name in offered or re.fullmatch(r"[\w.-]{1,64}", name) else _respelled(name, {*arguments})
            arguments[name] = encoded(value)

        for each, value in list(self.parameters):
            if each["in"] == "header" and each["name"] not in offered:
                withheld[each["name"]] += 1
                self.parameters.remove((each, value))
            else:
                add(each["in"], each["name"], value)
        if self.body is NOTHING:
            return arguments
        fields = {
            name for part in included(self.content[self.kind].get("schema")) for name in part.get("properties", ())
        }
        if not isinstance(self.body, dict):
            add("body", "body", self.body)
        elif "body" in offered and "body" not in fields and "body" not in arguments:
            arguments["body"] = {name: value for name, value in self.body.items() if not has_file(value)}
            for name in self.body.keys() - arguments["body"].keys():
                add("body", name, self.body[name])
        else:
            for name, value in self.body.items():
                add(f"{'body_' * (f'body_body_{name}' in offered)}body", name, value)
        return arguments

    def check(self, request, body, prefix):
        template = re.escape(prefix + re.split("[?#]", self.path)[0])
        names = [name.replace("\\", "") for name in re.findall(r"\\{(.*?)\\}", template)]
        found = re.fullmatch(re.sub(r"\\{.*?\\}", "(.+?)", template), request.scope["raw_path"].decode())
        if request.method != self.method or not found:
            raise Wrong(f"it went to {request.method} {request.scope['raw_path']}")
        places = {
            "path": [(name, unquote(text)) for name, text in zip(names, found.groups(), strict=True)],
            "query": parse_qsl(request.scope["query_string"].decode(), keep_blank_values=True),
            "header": [
                (each["name"], text) for each, _ in self.parameters for text in request.headers.getlist(each["name"])
            ],
        }
        for each, value in self.parameters:
            got = self.take(places[each["in"]], each["name"], each, value, each["in"])
            self.compare(each["name"], got, value, each.get("schema", each))
        if unread := set(places["query"]) - set(parse_qsl(self.path.partition("?")[2].partition("#")[0])):
            raise Wrong(f"the query also has {unread}")
        if self.body is not NOTHING and (self.body != {} or body):
            self.check_body(request.headers.get("content-type", ""), body)
        elif body:
            raise Wrong("it has a body")

    def check_body(self, content_type, body):
        kind = content_type.partition(";")[0]
        if not any(fnmatchcase(kind, each.partition(";")[0]) for each in self.content):
            raise Wrong(f"its body is {kind!r}")
        described = self.content.get(kind, self.content[self.kind])
        if kind in (FORM, MULTIPART):
            pairs = (
                parse_qsl(body.decode(), keep_blank_values=True)
                if kind == FORM
                else parts(content_type, body, self.body)
            )
            encodings = described.get("encoding", {})
            got = {n: self.take(pairs, n, encodings.get(n, {}), like, "field") for n, like in self.body.items()}
            if pairs:
                raise Wrong(f"the form also has {pairs}")
        else:
            got = json.loads(body) if "json" in kind else body.decode()
        self.compare("the body", got, self.body, {} if "json-patch" in kind else described.get("schema", {}))

    def compare(self, what, got, sent, schema):
        while got != sent and isinstance(got, dict) and isinstance(sent, dict):
            key = next(key for key in {**got, **sent} if got.get(key, NOTHING) != sent.get(key, NOTHING))
            what, got, sent = f"{what}.{key}", got.get(key, NOTHING), sent.get(key, NOTHING)
        if got != sent:
            raise Wrong(f"{what} arrived as {'nothing' if got is NOTHING else repr(got)}, not {sent!r}")
        for error in self.validator(schema).iter_errors(got):
            raise Wrong(f"{what} is not valid: {error.message}")

    def take(self, pairs, name, spec, like, place):
        """Remove a value from name-value pairs, as its style says. Text has no types, so `like` gives those."""

        def texts(key):
            found = [text for own, text in pairs if own == key]
            pairs[:] = [pair for pair in pairs if pair[0] != key]
            return found

        def one(key, like):
            return typed(found[0], like) if len(found := texts(key)) == 1 else NOTHING

        style = spec.get("style", spec.get("collectionFormat", "csv" if self.is_swagger else "form"))
        explode = spec.get("explode", style in ("form", "multi") and place in ("query", "field"))
        has_style = place != "field" or spec.keys() & {"style", "explode"}
        is_json = (
            "content" in spec or "json" in spec.get("contentType", "") or (isinstance(like, dict) and not has_style)
        )
        has_objects = isinstance(like, list) and any(isinstance(each, dict) for each in like)
        is_json |= place == "query" and has_objects and not spec.keys() & {"style", "explode"}
        if is_json or not isinstance(like, dict | list):
            return one(name, like)
        if style == "deepObject":
            keys = like if isinstance(like, dict) else range(len(like))
            members = {key: self.take(pairs, f"{name}[{key}]", spec, like[key], place) for key in keys}
            return members if isinstance(like, dict) and like else [*members.values()] if like else NOTHING
        if isinstance(like, dict) and explode:
            return {key: one(key, member) for key, member in like.items()}
        found = texts(name) if explode else [p for text in texts(name) for p in text.split(DELIMITERS.get(style, ","))]
        if isinstance(like, dict):
            return {key: typed(text, like.get(key)) for key, text in zip(found[::2], found[1::2], strict=False)}
        return (
            [typed(*pair) for pair in zip(found, like, strict=True)]
            if len(found) == len(like) > 0
            else found or NOTHING
        )


def typed(text, like):
    try:
        return text if isinstance(like, str) else json.loads(text)
    except ValueError:
        return text


def parts(content_type, body, sent):
    message = email.message_from_bytes(
        f"Content-Type: {content_type}\r\n\r\n".encode() + body, policy=email.policy.HTTP
    )
    pairs = []
    for part in message.iter_parts():
        name = part.get_param("name", header="content-disposition")
        if has_file(sent.get(name)) != (part.get_filename() is not None):
            raise Wrong(f"the part {name} {'has' if part.get_filename() else 'lacks'} a file name")
        if isinstance(sent.get(name), dict) and "json" not in part.get_content_type():
            raise Wrong(f"the part {name} is {part.get_content_type()}")
        pairs.append((name, part.get_payload(decode=True).decode()))
    return pairs


def has_file(value):
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return isinstance(value, File) or any(map(has_file, members))


def encoded(value):
    if isinstance(value, list):
        return [*map(encoded, value)]
    return base64.b64encode(value.encode()).decode() if isinstance(value, File) else value
