"""Solving one round of a call."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack
from typing import Any

import anyio
from fastapi.dependencies.models import Dependant
from fastapi.dependencies.utils import solve_dependencies
from fastapi.exceptions import RequestValidationError
from fastapi.security import SecurityScopes
from starlette.background import BackgroundTasks
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope

from .functions import is_generator
from .graph import ARGUMENTS_KEY
from .tree import Step, Tree

REQUEST_STACK = "fastapi_inner_astack"
FUNCTION_STACK = "fastapi_function_astack"


class Solver:
    """The dependencies of one round of one call. Leaving its `async with` block closes the `yield` dependencies."""

    __slots__ = ("_cache", "_receiver", "_shield", "background", "inner", "outer", "request", "response")

    def __init__(self, scope: Scope, receiver: Callable[[], Receive]) -> None:
        self._receiver = receiver
        self._shield: anyio.CancelScope | None = None
        self.outer = AsyncExitStack()
        self.inner = AsyncExitStack()
        scope[REQUEST_STACK], scope[FUNCTION_STACK] = self.outer, self.inner
        self.request = Request(scope, receiver())
        self.response: Response | None = None
        self.background: BackgroundTasks | None = None
        self._cache: dict[Any, Any] = {}

    def fork(self) -> "Solver":
        """A new solver with a copy of this one's cache."""
        fork = Solver(dict(self.request.scope), self._receiver)
        fork._cache = dict(self._cache)
        return fork

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: Any = None, error: Any = None, traceback: Any = None) -> bool | None:
        if self._shield is None:
            return None
        # A canceled call's scope stays canceled, and would interrupt every commit and rollback.
        self._shield.shield, self._shield = True, None
        await self.outer.enter_async_context(self.inner)
        return await self.outer.__aexit__(kind, error, traceback)

    async def close(self) -> None:
        """Close the `yield` dependencies early, without an error."""
        await self.__aexit__()

    def solved(self) -> list[Any]:
        return list(self._cache.values())

    def yielded(self) -> list[Any]:
        """The values of the `yield` dependencies that are open."""
        return [value for key, value in self._cache.items() if is_generator(key[0])] if self._shield else []

    def release(self) -> None:
        """Drop the solved values. They can refer back to the call, and that cycle would delay freeing its memory."""
        self._cache.clear()
        self.request.scope.pop(ARGUMENTS_KEY, None)

    async def solve(self, tree: Tree, arguments: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The values of the root's parameters. FastAPI takes over at the first branch that needs it."""
        request, cache = self.request, self._cache
        request.scope[ARGUMENTS_KEY] = arguments
        if tree.may_yield and self._shield is None:
            # Entered before any dependency, so that it encloses the cancel scopes that they leave on the stacks.
            self._shield = self.outer.enter_context(anyio.CancelScope())
        if tree.overrides is not None:
            return await self._delegate(tree.root, tree)
        values: dict[str, Any] = {name: request} if (name := tree.root.request_param_name) else {}
        rest = tree.parameters
        for name, key, steps, remaining in tree.branches:
            if key not in cache and not (steps is not None and await self._follow(steps)):
                rest = remaining
                break
            if name is not None:
                values[name] = cache[key]
        if rest is not None:
            values.update(await self._delegate(rest, tree))
        return values

    async def _follow(self, steps: Sequence[Step]) -> bool:
        """Call the dependencies that are not yet cached. Returns False at one that FastAPI has to solve after all."""
        request, cache = self.request, self._cache
        for key, function, yields, inputs, headers, request_names, scopes_name, scopes in steps:
            if key in cache:
                continue
            keywords: dict[str, Any] = dict.fromkeys(request_names, request)
            for parameter, header in headers:
                if (value := request.headers.get(header)) is None:
                    return False  # FastAPI applies the default, or reports the missing header.
                keywords[parameter] = value
            for parameter, input_key in inputs:
                keywords[parameter] = cache[input_key]
            if scopes_name is not None:
                keywords[scopes_name] = SecurityScopes(list(scopes))
            work = function(**keywords)
            cache[key] = await (self.outer.enter_async_context(work) if yields else work)
        return True

    async def _delegate(self, dependant: Dependant, tree: Tree) -> dict[str, Any]:
        solved = await solve_dependencies(
            request=self.request,
            dependant=dependant,
            background_tasks=self.background,
            response=self.response,
            dependency_cache=self._cache,
            async_exit_stack=self.outer,
            embed_body_fields=False,
            dependency_overrides_provider=tree.overrides,
        )
        self.response, self.background = solved.response, solved.background_tasks
        if solved.errors:
            raise RequestValidationError(solved.errors)
        return solved.values
