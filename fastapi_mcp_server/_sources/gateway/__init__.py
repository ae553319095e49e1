"""`include_server`: other MCP servers behind this one. Imported only when a router uses it."""
