import os
import time
from typing import Annotated

import jwt
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import OAuth2PasswordBearer
from pwdlib import PasswordHash
from pydantic import BaseModel

from fastapi_mcp_server import McpRouter
from fastapi_mcp_server.auth import AuthorizationServer, Grant

SECRET_KEY = os.environ["SECRET_KEY"]
hasher = PasswordHash.recommended()
app = FastAPI(title="Notes")


class User(BaseModel):
    id: str
    password_hash: str
    notes: list[str] = []
    disabled: bool = False


USERS = {"ada": User(id="ada", password_hash=hasher.hash(os.environ["ADA_PASSWORD"]), notes=["Buy milk."])}
NOBODY = User(id="", password_hash=hasher.hash(""))
Users = Annotated[dict[str, User], Depends(lambda: USERS)]


def create_access_token(subject: str, seconds: int) -> str:
    return jwt.encode({"sub": subject, "exp": int(time.time()) + seconds}, SECRET_KEY)


def get_current_user(token: Annotated[str, Depends(OAuth2PasswordBearer("token"))], users: Users) -> User:
    try:
        return users[jwt.decode(token, SECRET_KEY, algorithms=["HS256"])["sub"]]
    except (jwt.InvalidTokenError, KeyError):
        raise HTTPException(401, "The token is not valid.") from None


@app.get("/notes")
def list_notes(user: Annotated[User, Depends(get_current_user)]) -> list[str]:
    return user.notes


# --8<-- [start:login]
def check_password(username: str, password: str, users: Users) -> str | None:
    user = users.get(username, NOBODY)  # An unknown name takes as long to refuse as a wrong password.
    return user.id if hasher.verify(password, user.password_hash) else None


def own_token(grant: Grant, users: Users) -> str | None:
    user = users.get(grant.subject)
    return create_access_token(user.id, seconds=60) if user and not user.disabled else None


login = AuthorizationServer(
    resource=os.environ.get("MCP_URL", "http://127.0.0.1:8000/mcp"),
    store="sqlite:///logins.db",
    password=check_password,
    credential=own_token,
)
mcp = McpRouter(auth=login.bearer)
mcp.expose(list_notes)

app.include_router(login)
app.include_router(mcp)
# --8<-- [end:login]
