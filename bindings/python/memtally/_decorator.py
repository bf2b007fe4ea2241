"""A span as a decorator. Each call gets a span of its own, which lasts as long as the work does."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from memtally._memtally import Span


def decorate(span: Span, function: Callable[..., Any]) -> Callable[..., Any]:
    fresh = span.__copy__

    def plain(*arguments: Any, **keywords: Any) -> Any:
        with fresh():
            return function(*arguments, **keywords)

    async def coroutine(*arguments: Any, **keywords: Any) -> Any:
        with fresh():
            return await function(*arguments, **keywords)

    def generator(*arguments: Any, **keywords: Any) -> Generator[Any, Any, Any]:
        with fresh():
            return (yield from function(*arguments, **keywords))

    async def async_generator(*arguments: Any, **keywords: Any) -> AsyncGenerator[Any, Any]:
        with fresh():
            inner = function(*arguments, **keywords)
            step = inner.asend(None)
            while True:
                try:
                    item = await step
                except StopAsyncIteration:
                    return
                try:
                    step = inner.asend((yield item))
                except BaseException as error:
                    step = inner.athrow(error)

    wrapper: Callable[..., Any] = plain
    if inspect.iscoroutinefunction(function):
        wrapper = coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = generator
    elif inspect.isasyncgenfunction(function):
        wrapper = async_generator
    return functools.wraps(function)(wrapper)
