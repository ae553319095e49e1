"""An input schema that the application wrote itself."""

import json
from collections.abc import Mapping
from typing import Any

from .._extras import import_extra
from .._protocol.codec import JsonObject
from .argument_errors import InvalidArguments, as_json, dotted


class WrittenSchema:
    """A tool's `input_schema=`, which is published unchanged and enforced."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        checker = import_extra("jsonschema_rs", "standard", "input_schema=")
        if not isinstance(schema, Mapping) or schema.get("type") != "object":
            raise ValueError('input_schema must be a mapping with "type": "object" at its root')
        try:
            # A copy, so that what is published stays what is enforced.
            self.schema: JsonObject = json.loads(json.dumps(schema, allow_nan=False, default=dict))
            self._validator = checker.validator_for(self.schema, offline=True)
        except Exception as error:
            reason = str(error).splitlines()[0]
            raise ValueError(f"input_schema is not a valid, self-contained JSON Schema: {reason}") from None

    def check(self, sent: JsonObject) -> None:
        size = len(as_json(sent))  # Also refuses infinity, which jsonschema-rs lets past every bound.
        try:
            self._validator.validate(sent)
        except ValueError as first:
            # Collecting every error costs memory in proportion to the input, so large input gets only the first.
            errors: Any = self._validator.iter_errors(sent) if size < 100_000 else [first]
            raise InvalidArguments(f"{dotted(e.instance_path)}: {e.message[-300:]}" for e in errors) from None
