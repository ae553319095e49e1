"""A server with one of everything that the page can show, at several endpoints."""

import asyncio
import base64
import threading
from typing import Annotated, Any, Literal

from fastapi import Depends, FastAPI, Header, HTTPException, Security
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import Base64Bytes, BaseModel, Field

from fastapi_mcp_server import (
    Ask,
    Choices,
    Image,
    Limits,
    McpContext,
    McpGroup,
    McpHeader,
    McpRouter,
    Message,
    Progress,
    RateLimit,
    ResourceLink,
    ToolError,
)
from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.tasks import MemoryTaskManager

MARKUP = '<img src=x onerror="window.ran=1"><script>window.ran=1</script><b>bold</b>'
PIXEL = base64.b64decode("R0lGODlhAQABAIAAAAAAAP///yH5BAEAAAAALAAAAAABAAEAAAIBRAA7")
TOKENS = {"clerk-token": [], "owner-token": ["till"]}


class Address(BaseModel):
    street: str
    floor: int | None = None


class Category(BaseModel):
    name: str
    parent: "Category | None" = None


class Product(BaseModel):
    name: str
    price: float = Field(description="In euros.")


class Wrapping(BaseModel):
    paper: Annotated[str, Choices({"red": "Red paper", "blue": "Blue paper"})]
    ribbons: int = 2
    card: bool = False


class Rounding(BaseModel):
    up: bool = False


def authenticate(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]):
    if bearer.credentials not in TOKENS:
        raise HTTPException(401, "No such token.", {"WWW-Authenticate": "Bearer"})
    return Identity(bearer.credentials, TOKENS[bearer.credentials])


class Shop:
    def __init__(self):
        self.release, self.interrupted = threading.Event(), threading.Event()
        self.app = FastAPI(title="Shop", version="3.1")
        group = self.handlers()
        tasks = McpRouter(tasks=MemoryTaskManager(), instructions=f"Be brief. {MARKUP}", limits=Limits(page_size=5))
        routers = {
            "": tasks,
            "/old": McpRouter(protocol_versions=["2025-06-18"]),
            "/private": McpRouter(auth=authenticate),
            "/step-up": McpRouter(auth=authenticate, list_unauthorized=True),
        }

        @tasks.tool(task=True)
        async def stocktake(ask: Ask, progress: Progress) -> str:
            paper = ask.form("Which paper is counted?", Wrapping).paper
            await progress.report(1, total=2, message="Counting")
            await self.wait()
            return f"12 rolls of {paper}"

        @routers["/old"].tool
        async def audit(progress: Progress) -> None:
            await progress.report(1, message="Opening the books")
            await self.wait()
            raise HTTPException(401, "The token has expired.", {"WWW-Authenticate": "Bearer"})

        for prefix, router in routers.items():
            router.include(group)
            if prefix in ("/private", "/step-up"):
                router.add_tool(
                    lambda: "Opened", name="open_till", dependencies=[Security(authenticate, scopes=["till"])]
                )
            self.app.include_router(router, prefix=prefix)

    def reset(self):
        self.release.clear()
        self.interrupted.clear()

    async def wait(self):
        try:
            while not self.release.is_set():  # noqa: ASYNC110 (The test sets it from another thread.)
                await asyncio.sleep(0.01)
        except asyncio.CancelledError:
            self.interrupted.set()
            raise

    def handlers(self):
        group = McpGroup()

        @group.tool(read_only=True, tags=["stock"])
        def products() -> list[Product]:
            """List what is on the shelves."""
            return [Product(name="Tea", price=3.5), Product(name="Jam", price=4)]

        @group.tool
        def order(
            customer: Annotated[str, Field(description="Who pays.")],
            count: Annotated[int, Field(ge=1)] = 1,
            size: Literal["small", "large"] = "small",
            express: bool = True,
            notes: list[str] | None = None,
            extras: list[Literal["bag", "box"]] | None = None,
            address: Address | None = None,
            category: Category | None = None,
            labels: dict[str, int] | None = None,
            *,
            context: McpContext,
        ) -> dict[str, Any]:
            return dict(context.arguments)

        @group.tool
        def route(region: Annotated[str, McpHeader("Region")], x_branch: Annotated[str, Header()] = "main") -> str:
            return f"{region} via {x_branch}"

        @group.tool
        def weigh(parcel: Base64Bytes) -> str:
            return f"{len(parcel)} bytes"

        @group.tool
        async def restock(progress: Progress, context: McpContext) -> str:
            await context.log("warning", "The ladder is loose")
            await progress.report(1, total=4, message="Top shelf")
            await self.wait()
            return "Restocked"

        @group.tool
        def wrap(ask: Ask) -> str:
            first = ask.form("How is it wrapped?", Wrapping)
            second = ask.form("And the second?", Wrapping)
            return f"{first.paper} {first.ribbons} {first.card}, then {second.paper}"

        @group.tool
        def tip(ask: Ask) -> str:
            return f"{ask.confirm('Add a tip?')}, then {ask.form('Round up?', Rounding) and 'answered'}"

        @group.tool
        def advertise(ask: Ask) -> str:
            slogan, roots, _ = ask.together(
                lambda: ask.sample("Write a slogan."), ask.roots, lambda: ask.url("Pay first.", "https://pay.example/1")
            )
            return f"{slogan.text} in {roots[0].uri}"

        @group.tool
        def photo() -> list[Image | ResourceLink]:
            return [Image(PIXEL, "image/gif"), ResourceLink("shop://hours", "hours")]

        @group.tool(description=MARKUP, title=MARKUP, tags=[MARKUP])
        def graffiti(text: Annotated[str, Field(description=MARKUP)] = MARKUP) -> list[str | ResourceLink]:
            return [text, ResourceLink("javascript:window.ran=1", "click")]

        @group.tool
        def refund() -> None:
            raise ToolError("No receipt.")

        @group.tool(rate_limit=RateLimit(1, per=3600))
        def sample() -> str:
            return "Tasty"

        @group.resource("shop://hours")
        def hours() -> str:
            return "Nine to five"

        @group.resource("shop://shelves/{name}{?row}", completions={"name": ["tea", "toys", "jam"]})
        def shelf(name: str, row: int = 1) -> str:
            return f"Shelf {name}, row {row}"

        @group.prompt
        def greet(customer: str) -> list[str | Message]:
            return [f"Greet {customer}.", Message("Welcome!", role="assistant")]

        return group
