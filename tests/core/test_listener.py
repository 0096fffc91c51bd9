import asyncio
import socket
from contextlib import ExitStack

import pytest

from tokentach.config.address import Address
from tokentach.serve.listener import Listener

uvloop = pytest.importorskip("uvloop")


@pytest.mark.parametrize("run", [uvloop.run, asyncio.run], ids=["uvloop", "asyncio"])
def test_a_burst_of_connections_is_accepted_in_a_few_iterations_and_closing_frees_the_port(run):
    accepted = []

    class Counted(asyncio.Protocol):
        def connection_made(self, transport):
            accepted.append(transport)
            transport.close()

    async def burst():
        listener = Listener(Counted, Address("127.0.0.1", 0), "listen")
        where = ("127.0.0.1", listener.address.port)
        with ExitStack() as clients:
            for _ in range(64):
                clients.enter_context(socket.create_connection(where))
            for _ in range(10):
                await asyncio.sleep(0)
            assert len(accepted) == 64
        listener.close()
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(where)

    run(burst())
