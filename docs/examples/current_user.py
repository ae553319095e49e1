import os
from typing import Annotated

import jwt
from fastapi import Depends, FastAPI, HTTPException
from fastapi.security import OAuth2PasswordBearer
from pydantic import BaseModel

from fastapi_mcp_server import McpRouter

SECRET_KEY = os.environ["SECRET_KEY"]
TokenDep = Annotated[str, Depends(OAuth2PasswordBearer("login"))]
app = FastAPI()


class User(BaseModel):
    id: int
    is_superuser: bool = False


def get_current_user(token: TokenDep) -> User:
    try:
        return User(id=jwt.decode(token, SECRET_KEY, algorithms=["HS256"])["sub"])
    except jwt.InvalidTokenError:
        raise HTTPException(403, "The token is not valid.") from None


@app.get("/me", tags=["users"])
def read_me(user: Annotated[User, Depends(get_current_user)]) -> User:
    return user


@app.get("/users", tags=["users"])
def read_users(user: Annotated[User, Depends(get_current_user)]) -> list[User]:
    if not user.is_superuser:
        raise HTTPException(403, "Only a superuser may list users.")
    return [user]


# --8<-- [start:recipe]
def caller(token: TokenDep) -> str | None:  # The same parameters as get_current_user.
    try:
        return str(get_current_user(token).id)
    except HTTPException as error:
        if error.status_code >= 500:
            raise
        return None


mcp = McpRouter(auth=caller)
mcp.expose_routes(tags=["users"])
app.include_router(mcp)
# --8<-- [end:recipe]
