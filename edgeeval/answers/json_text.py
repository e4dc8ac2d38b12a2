"""Reads an answer as JSON, and tests it against a JSON Schema that can fetch nothing."""

from __future__ import annotations

import functools
import json
import time
from collections.abc import Iterator
from typing import Any, NoReturn

from edgeeval.answers import patterns

NOT_JSON = object()
_REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")


DECODER = json.JSONDecoder(parse_constant=_refuse)
"""Python alone would take NaN and Infinity, which an app's parser does not."""


def parsed(text: str) -> object:
    """The value of a text that is JSON from start to end, or else `NOT_JSON`."""
    try:
        return DECODER.decode(text)
    except (ValueError, RecursionError):
        return NOT_JSON


def same(first: object, second: object) -> bool:
    """Whether two JSON values are equal. 5 is 5.0, but true is not 1."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(same(first[k], second[k]) for k in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(same, first, second))
    return isinstance(first, bool) == isinstance(second, bool) and first == second


def is_valid(answer: str, schema: dict[str, Any] | None) -> bool:
    """Whether an answer is JSON that meets the schema. It raises TimeoutError past the limit."""
    if (value := parsed(answer)) is NOT_JSON:
        return False
    return schema is None or bool(_validator(schema).is_valid(value))


def checked_schema(value: object) -> object:
    """The schema, which may be given as JSON text. A ValueError says why it cannot be used."""
    schema = parsed(value) if isinstance(value, str) else value
    if not isinstance(schema, dict | None):
        raise ValueError("needs a JSON Schema as its value, or no value")
    if schema is not None:
        _check_schema(json.dumps(schema))
    return schema


# Many rows share a schema.
@functools.lru_cache(maxsize=1024)
def _check_schema(text: str) -> None:
    import jsonschema
    from referencing import Registry
    from referencing.exceptions import Unresolvable
    from referencing.jsonschema import DRAFT202012

    schema = json.loads(text)
    try:
        _draft_of(schema).check_schema(schema, format_checker=None)
    except jsonschema.SchemaError as error:
        raise ValueError(f"has a schema that is not valid, at {error.json_path}") from None
    resolver = Registry[Any]().resolver_with_root(DRAFT202012.create_resource(schema))
    for part in _objects(schema):
        if isinstance(part.get("pattern"), str):
            patterns.checked(part["pattern"])
        if "patternProperties" in part:
            raise ValueError(
                "has a schema with patternProperties, on which no time limit can be set. Use "
                "propertyNames with a pattern"
            )
        if part is not schema and isinstance(part.get("$id"), str):
            raise ValueError("has a schema with an $id inside it. Keep one at the top alone")
        for reference in (part[key] for key in _REFERENCES if isinstance(part.get(key), str)):
            try:
                resolver.lookup(reference)
            except (Unresolvable, ValueError, TypeError):
                raise ValueError(
                    "has a schema that refers to something outside it, and nothing is fetched. "
                    "Put that part under $defs"
                ) from None


def _draft_of(schema: dict[str, Any]) -> Any:
    from jsonschema import Draft202012Validator, validators

    named = {"$schema": str(schema.get("$schema"))}
    return validators.validator_for(named, default=Draft202012Validator)


def _validator(schema: dict[str, Any]) -> Any:
    """A validator for one answer, whose patterns and references keep to the time limit."""
    from jsonschema import ValidationError, validators
    from referencing import Registry

    draft, deadline = _draft_of(schema), time.process_time() + patterns.SECONDS

    def pattern(_: Any, wanted: str, instance: object, __: Any) -> Iterator[ValidationError]:
        if isinstance(instance, str) and not patterns.is_found(instance, wanted):
            yield ValidationError("The text does not match the pattern.")

    def in_time(keyword: str, *arguments: Any) -> Any:
        if time.process_time() > deadline:
            raise TimeoutError
        return draft.VALIDATORS[keyword](*arguments)

    # At each of these, jsonschema would go back to its own validator, which has no time limit.
    for part in _objects(schema):
        if isinstance(part.get("$schema"), str):
            del part["$schema"]
    limited = {
        key: functools.partial(in_time, key) for key in _REFERENCES if key in draft.VALIDATORS
    }
    extend: Any = validators.extend
    return extend(draft, {**limited, "pattern": pattern})(schema, registry=Registry())


def _objects(value: object) -> Iterator[dict[str, Any]]:
    """Each object of a schema, less those in the values that it lists, which are only data."""
    if isinstance(value, dict):
        yield value
        for key, inner in value.items():
            if key in ("properties", "$defs", "definitions") and isinstance(inner, dict):
                yield from _objects([*inner.values()])
            elif key not in ("const", "enum", "default", "examples"):
                yield from _objects(inner)
    elif isinstance(value, list):
        for inner in value:
            yield from _objects(inner)
