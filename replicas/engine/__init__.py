"""The step loop, the thread that runs it, and the way to it from asyncio."""
