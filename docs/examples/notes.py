from typing import Annotated

from fastapi import Depends, FastAPI, HTTPException, Query
from pydantic import BaseModel

from fastapi_mcp_server import McpRouter

app = FastAPI(title="notes")
mcp = McpRouter(instructions="Keeps the user's notes.")


class Note(BaseModel):
    topic: str
    text: str


notes = {"tea": Note(topic="tea", text="Steep green tea for two minutes.")}


def get_notes() -> dict[str, Note]:
    return notes


Notes = Annotated[dict[str, Note], Depends(get_notes)]


def find_note(topic: str, notes: Notes) -> Note:
    if topic not in notes:
        raise HTTPException(404, f"There is no note on {topic}.")
    return notes[topic]


@app.get("/notes/{topic}")
def get_note(note: Annotated[Note, Depends(find_note)]) -> Note:
    return note


# --8<-- [start:paginate]
def paginate(skip: Annotated[int, Query(ge=0)] = 0, limit: Annotated[int, Query(ge=1, le=100)] = 20) -> slice:
    return slice(skip, skip + limit)


@app.get("/notes")
@mcp.tool(read_only=True)
def list_notes(page: Annotated[slice, Depends(paginate)], notes: Notes) -> list[Note]:
    """List the notes, oldest first."""
    return list(notes.values())[page]


# --8<-- [end:paginate]


@mcp.tool(idempotent=True)
def save_note(note: Note, notes: Notes) -> Note:
    """Save a note, replacing any on the same topic."""
    notes[note.topic] = note
    return note


@mcp.resource("notes://{topic}")
def note_text(note: Annotated[Note, Depends(find_note)]) -> str:
    """The text of one note."""
    return note.text


@mcp.prompt
def proofread(note: Annotated[Note, Depends(find_note)]) -> str:
    """Have a note proofread."""
    return f"Proofread this note:\n\n{note.text}"


app.include_router(mcp)
