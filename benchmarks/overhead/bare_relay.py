"""The least that Python can do for a chunk: copy bytes between two sockets, knowing nothing of HTTP.

Its arguments are the port to listen on, and the provider's.
"""

import asyncio
import sys

import uvloop


class Side(asyncio.Protocol):
    def __init__(self, other=None):
        self.other = other

    def connection_made(self, transport):
        self.transport = transport
        transport.set_write_buffer_limits(0)  # uvloop then writes at once, as it does for tokentach
        if self.other is None:
            transport.pause_reading()
            self.dialing = asyncio.create_task(self.dial())

    async def dial(self):
        loop = asyncio.get_running_loop()
        _, self.other = await loop.create_connection(lambda: Side(self), "127.0.0.1", int(sys.argv[2]))
        self.transport.resume_reading()

    def data_received(self, data):
        self.other.transport.write(data)

    def connection_lost(self, error):
        if self.other:
            self.other.transport.close()


async def serve():
    server = await asyncio.get_running_loop().create_server(Side, "127.0.0.1", int(sys.argv[1]), backlog=4096)
    await server.serve_forever()


if __name__ == "__main__":
    uvloop.run(serve())
