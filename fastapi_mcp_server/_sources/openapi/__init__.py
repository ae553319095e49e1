"""`expose_openapi`: the operations of another service as tools. Imported only when a router uses it."""
