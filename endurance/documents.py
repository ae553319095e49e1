"""An OpenAPI document as a checker reads it, and values that it allows. None of this uses the package."""

import json
import math
import random
import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote

import jsonschema
import yaml
from hypothesis import HealthCheck, Phase, find, settings, strategies
from hypothesis.errors import HypothesisException

METHODS = ("get", "put", "post", "delete", "options", "head", "patch", "trace", "query")
FORMATS = {"date-time": "2026-01-02T03:04:05Z", "date": "2026-01-02", "uri": "https://a.example/b?c=d&e"}
NOTHING = object()


class File(str):
    """The content of a file. A validator takes it for a string."""


class Loader(yaml.CSafeLoader):
    yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if not tag.endswith((":timestamp", ":value"))]
        for first, resolvers in yaml.CSafeLoader.yaml_implicit_resolvers.items()
        if first not in tuple("yYnNoO") or first == ""
    } | {"n": [("tag:yaml.org,2002:null", re.compile("null$"))]}


@cache
def read(file):
    def absolute(node):
        if isinstance(node.get("$ref"), str):
            name, _, pointer = node["$ref"].partition("#")
            node["$ref"] = f"{(file.parent / name).resolve() if name else file}#{pointer}"
        return node

    text = file.read_text(encoding="utf-8-sig")
    return json.loads(text if file.suffix == ".json" else json.dumps(yaml.load(text, Loader)), object_hook=absolute)


@cache
def target(reference):
    file, _, pointer = reference.partition("#")
    node = read(Path(file))
    for step in unquote(pointer).split("/")[1:]:
        node = node[int(step) if isinstance(node, list) else step.replace("~1", "/").replace("~0", "~")]
    return node


def follow(node):
    while isinstance(node, dict) and "$ref" in node:
        node = target(node["$ref"])
    return node


def included(schema):
    """A schema and all that `$ref` and `allOf` add to it."""
    if not isinstance(schema, dict):
        return []
    inner = [target(schema["$ref"])] if "$ref" in schema else []
    return [schema, *(part for each in (*inner, *schema.get("allOf", ())) for part in included(each))]


def tag_of(union, branch):
    """The schema that a discriminator's mapping adds to a branch."""
    mapping = union.get("discriminator", {}).get("mapping", {})
    tags = [tag for tag, reference in mapping.items() if branch.get("$ref", "").endswith(reference.lstrip("./"))]
    return [{"properties": {union["discriminator"]["propertyName"]: {"enum": tags}}}] if tags else []


def is_read_only(schemas):
    return any(part.get("readOnly") for schema in schemas for part in included(schema))


def validator_class(document):
    """jsonschema, with OpenAPI's own keywords. `oneOf` counts as `anyOf`, because vendors' branches overlap."""
    is_new = str(document.get("openapi", "2")) >= "3.1"
    base = jsonschema.Draft202012Validator if is_new else jsonschema.Draft4Validator

    def reference(validator, written, instance, schema):
        yield from validator.descend(instance, target(written))

    def kind(validator, written, instance, schema):
        if written != "file" and not (instance is None and schema.get("nullable")):
            yield from base.VALIDATORS["type"](validator, written, instance, schema)

    def required(validator, names, instance, schema):
        fields = [part.get("properties", {}) for part in included(schema)]
        names = [n for n in names if not is_read_only(own.get(n) for own in fields)] if isinstance(names, list) else []
        yield from base.VALIDATORS["required"](validator, names, instance, schema)

    def pattern(validator, written, instance, schema):
        if compiled(written):
            yield from base.VALIDATORS["pattern"](validator, written, instance, schema)

    def properties(validator, fields, instance, schema):
        fields = {name: each for name, each in fields.items() if isinstance(each, dict | bool)}
        yield from base.VALIDATORS["properties"](validator, fields, instance, schema)

    def enum(validator, values, instance, schema):
        if values:  # Discord writes an empty one beside the real choices.
            yield from base.VALIDATORS["enum"](validator, values, instance, schema)

    own = {
        "enum": enum,
        "$ref": reference,
        "properties": properties,
        "type": kind,
        "required": required,
        "pattern": pattern,
        "oneOf": base.VALIDATORS["anyOf"],
    }
    return jsonschema.validators.extend(base, own)


@cache
def compiled(pattern):
    try:
        return re.compile(pattern)
    except re.error:
        return None


@cache
def matching(pattern, least, most):
    texts = strategies.from_regex(
        pattern,
        fullmatch=pattern.endswith("$"),
        alphabet=strategies.characters(min_codepoint=32, max_codepoint=126, exclude_characters="\\"),
    )
    quick = settings(phases=[Phase.generate], database=None, suppress_health_check=list(HealthCheck), max_examples=200)
    try:
        return find(
            texts,
            lambda text: max(least, 1) <= len(text) <= most and text.strip(". "),
            settings=quick,
            random=random.Random(0),
        )
    except HypothesisException:
        return "a"


class Values:
    """Makes values that differ from each other, with characters that every encoding has to escape."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def make(self, schemas, depth, *, text=' é&=+/%,"', files=False):
        """`depth` is how many levels have their optional fields."""
        parts, done = [part for schema in schemas for part in included(schema)], set()
        for part in parts:  # The list grows.
            for key in ("oneOf", "anyOf"):
                if part.get(key) and (id(part), key) not in done:
                    done.add((id(part), key))
                    choices = [each for each in part[key] if follow(each).get("type") != "null"] or part[key]
                    parts += included(choice := self.random.choice(choices))
                    parts[:0] = tag_of(part, choice)
        own = {key: value for part in reversed(parts) for key, value in part.items()}
        self.count += 1
        if "const" in own or own.get("enum"):
            choices = [each for each in own.get("enum") or [own["const"]] if each is not None]
            return self.random.choice(choices or [None])
        kinds = own.get("type") or ("object" if "properties" in own else "array" if "items" in own else "string")
        kind = self.random.choice([k for k in kinds if k != "null"] or kinds) if isinstance(kinds, list) else kinds
        if depth < -12:
            return None
        if kind == "object":
            return self.object(parts, depth, text, files)
        if kind == "array":
            size = max(own.get("minItems", 1), min(own.get("maxItems", 2), 2 if depth > 0 else 1))
            items = [part["items"] for part in parts if "items" in part]
            made = [self.make(items, depth - 1, text=text, files=files) for _ in range(size)]
            return list({repr(each): each for each in made}.values()) if own.get("uniqueItems") else made
        if kind in ("integer", "number"):
            low = own.get("minimum", min(0, own.get("maximum", 0) - 1))
            number = min(math.floor(low) + 1 + self.count % 50, own.get("maximum", math.inf))
            return int(number) if kind == "integer" else number - 0.5 if number - 0.5 > low else number
        if kind in ("boolean", "null"):
            return None if kind == "null" else self.count % 2 == 0
        if files and (kind == "file" or "binary" in (own.get("format"), own.get("contentEncoding"))):
            return File(f"file {self.count}\r\n\0é")
        least, most = own.get("minLength", 0), own.get("maxLength", 10_000)
        if compiled(own.get("pattern", "(")):
            usable = (each for each in (str(self.count), own.get("example")) if isinstance(each, str))
            found = (each for each in usable if least <= len(each) <= most and re.search(own["pattern"], each))
            return next(found, None) or matching(own["pattern"], least, most)
        return FORMATS.get(own.get("format"), f"v{self.count}{text}z").ljust(least, "x")[:most]

    def object(self, parts, depth, text, files):
        fields, made = {}, {}
        for name, schema in (pair for part in parts for pair in part.get("properties", {}).items()):
            fields.setdefault(name, []).append(schema)
        required = [name for part in parts if isinstance(part.get("required"), list) for name in part["required"]]
        for name in dict.fromkeys([*fields, *required]):
            schemas = fields.get(name, [])
            if (name in required or depth > 0 or not made) and not is_read_only(schemas):
                made[name] = self.make(schemas, depth - 1, text=text, files=files)
        others = [part.get("additionalProperties", True) for part in parts]
        if not fields and False not in others:
            made[f"key{self.count}"] = self.make(others, depth - 1, text=text)
        return made
