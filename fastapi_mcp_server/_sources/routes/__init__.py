"""REST routes as tools."""
