"""Hosts an actor that counts in its state, on the loopback port given."""

import asyncio
import sys

import uvicorn
from dapr.actor import Actor, ActorInterface, actormethod
from dapr.ext.fastapi import DaprActor
from fastapi import FastAPI


class Counting(ActorInterface):
    @actormethod(name="Peek")  # type: ignore[untyped-decorator]
    async def peek(self) -> None: ...

    @actormethod(name="Add")  # type: ignore[untyped-decorator]
    async def add(self) -> int:
        raise NotImplementedError


class Counter(Actor, Counting):
    async def peek(self) -> None:
        """Answers once actors can be placed."""

    async def add(self) -> int:
        _, count = await self._state_manager.try_get_state("count")
        total = (count if isinstance(count, int) else 0) + 1
        await self._state_manager.set_state("count", total)
        return total


app = FastAPI()
asyncio.run(DaprActor(app).register_actor(Counter))
uvicorn.run(app, host="127.0.0.1", port=int(sys.argv[1]))
