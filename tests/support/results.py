SUCCEEDED = "The call succeeded, and returned nothing."
"""The text of an empty result."""


def without_reader(tools):
    """A list with routes or OpenAPI operations, less `read_result` and `create_upload_link`, which end it."""
    others = [tool for tool in tools if tool["name"] not in ("read_result", "create_upload_link")]
    assert tools[len(others)]["name"] == "read_result"
    return others
