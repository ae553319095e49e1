"""Arguments and results: their JSON Schemas, validation, repair and encoding."""
