"""The links between brokers, as proxies that a test can cut."""

import asyncio
import collections
import contextlib
import secrets
import threading


def own_subnet():
    """Loopback addresses that no other test has, so that ports on them can be fixed."""
    return f"127.{1 + secrets.randbelow(250)}.{secrets.randbelow(250)}"


class Network:
    """A cut holds bytes back, as a network does that loses packets. Healing lets them through late."""

    def __init__(self):
        self.loop, self.cuts, self.changed = asyncio.new_event_loop(), set(), asyncio.Event()
        self.servers, self.tasks, self.seen = [], set(), bytearray()
        self.carried = collections.Counter()
        self.thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

    def run(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def link(self, caller, callee, host, port):
        """The address at which `caller` reaches `callee`."""

        async def join(reader, writer):
            # asyncio would let a task that waits for a paused socket be collected.
            self.tasks.add(asyncio.current_task())
            asyncio.current_task().add_done_callback(self.tasks.discard)
            with contextlib.suppress(OSError, asyncio.CancelledError), contextlib.closing(writer):
                far_reader, far_writer = await asyncio.open_connection(host, port)
                with contextlib.closing(far_writer):
                    await asyncio.gather(
                        self.carry(reader, far_writer, (caller, callee), (caller, callee)),
                        self.carry(far_reader, writer, (callee, caller), (caller, callee)),
                    )

        self.servers.append(self.run(asyncio.start_server(join, host, 0)))
        return f"{host}:{self.servers[-1].sockets[0].getsockname()[1]}"

    async def carry(self, reader, writer, direction, call):
        stopped_by = {("bytes", *direction), ("calls", *call)}
        while True:
            data = b""
            with contextlib.suppress(OSError):
                data = await reader.read(1 << 16)
            while self.cuts & stopped_by:
                await self.changed.wait()
            if not data:
                return writer.write_eof()
            self.seen += data * (len(self.seen) < 1 << 20)
            self.carried[direction] += len(data)
            writer.write(data)
            await writer.drain()

    def cut(self, source, target, what="bytes"):
        """Stops all "bytes" from one node to another, or both directions of the "calls" that it opens."""
        self.cuts = self.cuts | {(what, source, target)}

    def heal(self):
        async def wake():
            self.cuts = set()
            self.changed.set()
            self.changed.clear()

        self.run(wake())

    def sever(self):
        """Ends every connection, and loses what it was carrying."""

        async def end():
            for task in self.tasks:
                task.cancel()
            await asyncio.gather(*self.tasks, return_exceptions=True)

        self.run(end())

    def close(self):
        for server in self.servers:
            self.loop.call_soon_threadsafe(server.close)
        self.sever()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
