"""The floor: one FastAPI route that reads a JSON-RPC message with a model and writes the result."""

from typing import Any, Literal

from fastapi import FastAPI, Response
from pydantic import BaseModel, Field
from pydantic_core import to_json

from ..job import Order, Setup, price
from .route import Customer


class Params(BaseModel):
    name: Literal["job"]
    arguments: Order
    meta: dict[str, Any] = Field({}, alias="_meta")


class Message(BaseModel):
    jsonrpc: Literal["2.0"]
    id: int | str
    method: Literal["tools/call"]
    params: Params


def build(setup: Setup) -> FastAPI:
    app = FastAPI()

    @app.post("/mcp")
    async def call(message: Message, name: Customer) -> Response:
        order = message.params.arguments
        quote = price(order.reference, order.lines, name)
        result = {"content": [{"type": "text", "text": quote.model_dump_json()}], "structuredContent": quote}
        return Response(to_json({"jsonrpc": "2.0", "id": message.id, "result": result}), media_type="application/json")

    return app
