"""Runs a function's body inside a context manager, whatever kind of function it is."""

from __future__ import annotations

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

Function = Callable[..., Any]


def decorate(function: Function, block: AbstractContextManager[object]) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        with block:
            return function(*args, **kwargs)

    async def call_coroutine(*args: Any, **kwargs: Any) -> Any:
        with block:
            return await function(*args, **kwargs)

    def call_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with block:
            return (yield from function(*args, **kwargs))

    async def call_async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        # There is no `yield from` for these, so sending, throwing and closing are passed on here.
        with block:
            generator = function(*args, **kwargs)
            resume = generator.asend(None)
            while True:
                try:
                    item = await resume
                except StopAsyncIteration:
                    return
                try:
                    resume = generator.asend((yield item))
                except GeneratorExit:
                    await generator.aclose()
                    raise
                except BaseException as error:
                    resume = generator.athrow(error)

    wrapper: Function = call
    if inspect.iscoroutinefunction(function):
        wrapper = call_coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = call_generator
    elif inspect.isasyncgenfunction(function):
        wrapper = call_async_generator
    return functools.wraps(function)(wrapper)
