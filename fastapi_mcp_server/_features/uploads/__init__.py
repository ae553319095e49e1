"""Uploads: a file reaches a tool without passing through the model."""
