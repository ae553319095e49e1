"""Where tools come from, besides functions: routes, OpenAPI documents and other MCP servers."""
