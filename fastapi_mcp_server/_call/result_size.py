"""How much of a tool's result a model has to read."""

from .._log import logger
from .._protocol.codec import dump
from .._protocol.content import EmbeddedResource, ResourceLink, Text
from .._protocol.shaping import ToolOutput
from .call import Call

LARGE_RESULT_CHARS = 50_000  # Claude Code moves a larger result to a file.


def text_of(block: object) -> str | None:
    """What a model reads of a content block. None for images, audio and binary resources."""
    if isinstance(block, ResourceLink):
        return dump(block._wire()).decode()
    text = block.text if isinstance(block, Text) else block.data if isinstance(block, EmbeddedResource) else block
    return text if isinstance(text, str) else None


def count_chars(output: ToolOutput) -> int:
    """The characters of the text blocks or of the structured content, whichever has more. A host shows one of them."""
    return max(sum(len(text_of(block) or "") for block in output.blocks), len((output.structured or b"").decode()))


def warn_if_large(call: Call, output: ToolOutput) -> None:
    """Log one warning for each tool that has no limit and returns more than hosts take."""
    tool = call.target.declaration
    if tool is None or "max_result_chars" in tool.options or (key := f"large result {tool.name}") in call.server.warned:
        return
    if (chars := count_chars(output)) > LARGE_RESULT_CHARS:
        call.server.warned.add(key)
        logger.warning(
            "Tool %r returned %s characters, and hosts cut a result of over %s or move it to a file. "
            "Pass max_result_chars= to the tool or the router, and models can read such results in parts.",
            *(tool.name, f"{chars:,}", f"{LARGE_RESULT_CHARS:,}"),
        )
