import asyncio
import socket

from replicas.ipc.channel import Channel


async def test_messages_of_any_size_wait_for_their_reader_and_come_whole_and_in_order():
    near, far = socket.socketpair()
    sent = [b"x" * size for size in (0, 5 << 20, 1, 300_000, *[10] * 5000)]
    sender, received, closed = Channel(near.detach(), print, print), asyncio.Queue(), asyncio.Event()
    for message in sent:
        sender.send(message)  # no one reads yet, and it does not block
    receiver = Channel(far.detach(), received.put_nowait, closed.set)
    assert [await received.get() for _ in sent] == sent
    sender.close()
    await closed.wait()
    receiver.send("to no one")
