SUCCEEDED = "The call succeeded, and returned nothing."
"""The text of an empty result."""
