from fastapi import FastAPI


def app_of(mcp):
    app = FastAPI()
    app.include_router(mcp)
    return app
