from typing import Annotated

from fastapi import Depends, FastAPI, Header
from pydantic import BaseModel

from fastapi_mcp_server import Argument, McpRouter, Tools

app, mcp = FastAPI(), McpRouter()


class Recipe(BaseModel):
    title: str
    steps: list[str]


RECIPES = {("home", "soup"): Recipe(title="Leek soup", steps=["Wash the leeks.", "Boil them."])}


def current_kitchen(x_kitchen: Annotated[str, Header()] = "home") -> str:
    return x_kitchen


@app.get("/kitchens/{kitchen}/recipes/{item_id}")
def get_recipe(kitchen: str, item_id: str) -> Recipe:
    return RECIPES[kitchen, item_id]


@app.put("/kitchens/{kitchen}/recipes/{item_id}")
def save_recipe(kitchen: str, item_id: str, recipe: Recipe) -> None:
    RECIPES[kitchen, item_id] = recipe


# --8<-- [start:arguments]
arguments = {
    "item_id": Argument(name="slug", description="The recipe's name in its URL."),
    "kitchen": Argument(value=Depends(current_kitchen)),
}
mcp.expose(get_recipe, arguments=arguments)
mcp.expose(save_recipe, arguments=arguments, internal=True)
# --8<-- [end:arguments]


# --8<-- [start:tools]
@mcp.tool
async def change_step(slug: str, number: int, text: str, tools: Tools) -> None:
    """Change one step of a recipe. The first has the number 1."""
    recipe = await tools.call("get_recipe", {"slug": slug})
    recipe["steps"][number - 1] = text
    await tools.call("save_recipe", {"slug": slug, "recipe": recipe})


# --8<-- [end:tools]

app.include_router(mcp)
