"""How often `search_tools` finds the right operation of real APIs, for the queries in ranking_queries.txt.

    python -m benchmarks.ranking FOLDER

FOLDER has the OpenAPI documents, as github.json and so on, and ToolE as toole.json (its plugin_des.json) and toole.csv
(its all_clean_data.csv). A catalog that is not there is skipped.
"""

import csv
import json
import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from fastapi import FastAPI

from fastapi_mcp_server import McpRouter, RouteInfo
from fastapi_mcp_server.testing import McpTestClient

LABEL = "benchmark/label"
Queries = list[tuple[str, set[str]]]


def labels() -> Iterator[tuple[str, list[list[str]]]]:
    for section in Path(__file__).with_name("ranking_queries.txt").read_text().split("\n[")[1:]:
        name, _, lines = section.partition("]\n")
        yield name, [line.split(" = ") for line in lines.splitlines() if line]


def api(document: Path, lines: list[list[str]]) -> tuple[McpRouter, Queries]:
    mcp, routes = McpRouter(tool_search=True), set()

    def labelled(route: RouteInfo) -> dict[str, object]:
        routes.add(label := f"{route.method} {re.sub('{.*?}', '{}', route.path)}")
        return {"meta": {LABEL: label}}

    mcp.expose_openapi(document, base_url="http://127.0.0.1:9", where=lambda route: True, options=labelled)

    def meant(answer: str) -> set[str]:
        method, end = answer.split()
        return {answer} & routes or {route for route in routes if route.startswith(method) and route.endswith(end)}

    return mcp, [(query, set().union(*map(meant, answers.split(" | ")))) for query, answers in lines]


def toole(folder: Path) -> tuple[McpRouter, Queries]:
    mcp = McpRouter(tool_search=True)
    for name, description in json.loads((folder / "toole.json").read_bytes()).items():
        mcp.add_tool(lambda: None, name=re.sub(r"\W", "_", name), description=description, meta={LABEL: name})
    rows = list(csv.reader((folder / "toole.csv").read_text().splitlines(keepends=True)))[1:]
    return mcp, [(query[:2000], {name}) for query, name in rows]


def measure(catalog: str, mcp: McpRouter, queries: Queries) -> None:
    app, first, among_five = FastAPI(), 0, 0
    app.include_router(mcp)
    with McpTestClient(app) as client:

        @cache
        def label(name: str) -> str:
            entry = client.call_tool("describe_tool", {"name": name, "schemas": True}).structured
            return entry.get("_meta", {}).get(LABEL, "")

        for query, right in queries:
            found = client.call_tool("search_tools", {"query": query, "limit": 5}).structured["tools"]
            is_right = [label(tool["name"]) in right for tool in found]
            first, among_five = first + any(is_right[:1]), among_five + any(is_right)
    print(f"{catalog}: {len(queries)} queries, {first} first, {among_five} among five")


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for catalog, lines in labels():
        if (document := folder / f"{catalog}.json").exists():
            measure(catalog, *api(document, lines))
    if (folder / "toole.csv").exists():
        measure("toole", *toole(folder))
