"""Callers who say in headers who they are."""

from typing import Annotated

from fastapi import Header

from fastapi_mcp_server.auth import Identity


async def who(
    user: Annotated[str, Header()] = "ada", scopes: Annotated[str, Header()] = "", org: Annotated[str, Header()] = ""
):
    return Identity(user, scopes.split(), partition={"org": org} if org else {})


async def is_staff(user: Annotated[str, Header()] = ""):
    return user == "staff"
