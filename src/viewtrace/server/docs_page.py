"""An OpenAPI document as static HTML. FastAPI's own viewers load their scripts from a CDN."""

from collections.abc import Iterable, Iterator
from html import escape
from typing import Any

_HEAD = """<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta name="color-scheme" content="light dark">
<style>
body { font: 16px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; width: 100%; margin: 1rem 0 }
th, td { text-align: left; vertical-align: top; padding: .3rem .6rem; border-bottom: 1px solid #8886 }
</style>"""


def render_docs_page(document: dict[str, Any]) -> str:
    title = escape("{title} {version}".format_map(document["info"]))
    parts = [_HEAD, f"<title>{title}</title><h1>{title}</h1><p>{escape(document['info']['summary'])}"]
    parts.append('<p>The machine-readable specification is <a href="openapi.json">openapi.json</a>.')
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            parts += [f"<h2>{method.upper()} {escape(path)}</h2>", *_render_operation(operation)]
    parts.append("<h2>Schemas</h2>")
    for name, schema in document["components"]["schemas"].items():
        fields = ((field, each, each.get("description", "")) for field, each in schema["properties"].items())
        parts += [f'<h3 id="{escape(name)}">{escape(name)}</h3>', _render_table("Field", fields)]
    return "\n".join(parts)


def _render_operation(operation: dict[str, Any]) -> Iterator[str]:
    yield f"<p>{escape(operation['description'])}"
    if "security" in operation:
        yield "<p>Requires the header <code>Authorization: Bearer TOKEN</code>."
    if parameters := operation.get("parameters"):
        rows = ((each["name"], each["schema"], each["description"]) for each in parameters)
        yield _render_table("Query parameter", rows)
    responses = (
        (status, response["content"]["application/json"]["schema"], response["description"])
        for status, response in sorted(operation["responses"].items())
    )
    yield _render_table("Status", responses)


def _render_table(heading: str, rows: Iterable[tuple[str, dict[str, Any], str]]) -> str:
    """Each row is a name, its JSON schema and its description."""
    body = "".join(
        f"<tr><td><code>{escape(name)}</code><td>{_render_type(schema)}<td>{escape(description)}"
        for name, schema, description in rows
    )
    return f"<table><tr><th>{heading}<th>Type<th>Description{body}</table>"


def _render_type(schema: dict[str, Any]) -> str:
    match schema:
        case {"$ref": reference}:
            name = escape(reference.rpartition("/")[2])
            return f'<a href="#{name}">{name}</a>'
        case {"anyOf": alternatives}:
            return " | ".join(map(_render_type, alternatives))
        case {"prefixItems": items}:
            return f"[{', '.join(map(_render_type, items))}]"
        case {"items": item}:
            return f"[{_render_type(item)}, …]"
        case {"type": name, "minimum": minimum, "maximum": maximum}:
            return f"{name} ({minimum:g} to {maximum:g})"
    return schema["type"]
