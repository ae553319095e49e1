"""Scripts: a model sends Python that calls many tools."""
