"""What the tests of questions and subscriptions share."""

import asyncio
from typing import Annotated

from fastapi import Depends, Header
from pydantic import BaseModel

from fastapi_mcp_server import Ask, McpRouter, ToolError
from fastapi_mcp_server.auth import Identity
from fastapi_mcp_server.testing import AsyncMcpTestClient
from tests.support.apps import app_of

OLD, NEW = "2025-11-25", "2026-07-28"
EVERYTHING = {"elicitation": {"form": {}, "url": {}}, "sampling": {"tools": {}}, "roots": {}}
KEY = "first-key-for-tests-0123456789abcdef"
OTHER_KEY = "other-key-for-tests-0123456789abcdef"


class Name(BaseModel):
    name: str


class Confirm(BaseModel):
    sure: bool


def accept(**content):
    return {"action": "accept", "content": content}


class User:
    """Gives its answers in order, and the last one ever after."""

    def __init__(self, *answers):
        self.answers = answers
        self.questions = []

    def __call__(self, question):
        self.questions.append(question)
        return self.answers[min(len(self.questions), len(self.answers)) - 1]

    @property
    def messages(self):
        return [question["params"].get("message") for question in self.questions]


async def who(x_user: Annotated[str | None, Header()] = None, x_tenant: Annotated[str, Header()] = "acme"):
    return x_user and Identity(x_user, partition={"tenant": x_tenant})


def connect(app, version=NEW, *, user=None, tenant=None, **options):
    """A client that declares it can answer, whether or not it has an `answer`."""
    options = {"capabilities": EVERYTHING, "timeout": 30, **options}
    return AsyncMcpTestClient(app, protocol_version=version, headers={"x-user": user, "x-tenant": tenant}, **options)


def retry(asked, answer, **params):
    """The parameters that give `answer` to each question of an `input_required` reply."""
    responses = dict.fromkeys(asked.result["inputRequests"], answer)
    return {"requestState": asked.result["requestState"], "inputResponses": responses, **params}


YES = accept(confirm=True)


class Bank:
    def __init__(self, **options):
        self.mcp, self.paid, self.faults = McpRouter(secret_key=KEY, **options), [], []
        self.inside, self.proceed = asyncio.Event(), asyncio.Event()
        self.proceed.set()
        self.app = app_of(self.mcp)

        async def session():
            yield
            if self.faults == ["commit"]:
                raise OSError(self.faults.pop())

        @self.mcp.tool(dependencies=[Depends(session)])
        async def pay(ask: Ask) -> str:
            if not ask.confirm("Pay?"):
                raise ToolError("Not paid.")
            if self.faults == ["raise"]:
                raise ToolError(self.faults.pop())
            self.paid.append(1)
            self.inside.set()
            await self.proceed.wait()
            return [self.faults.pop()] if self.faults == ["result"] else str(len(self.paid))


async def answered(client, name="pay", answer=YES, **params):
    """The parameters of the request that carries the answer to a tool's first question."""
    return retry(await client.request("tools/call", {"name": name, **params}), answer, name=name, **params)


async def confirmed(ask: Ask) -> bool:
    return ask.confirm("Go on?")
