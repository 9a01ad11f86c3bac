"""Uploads that begin, and then send nothing more."""

import asyncio
from contextlib import ExitStack, asynccontextmanager


@asynccontextmanager
async def stalled_uploads(http, path, field, count=12):
    url = http._base_url
    start = (
        f"POST {path} HTTP/1.1\r\nHost: {url.authority}\r\nContent-Length: 1000000\r\n"
        "Content-Type: multipart/form-data; boundary=b\r\n\r\n"
        f'--b\r\nContent-Disposition: form-data; name="{field}"; filename="a"\r\n\r\nRIFF'
    )
    with ExitStack() as stack:
        for _ in range(count):
            _, writer = await asyncio.open_connection(url.host, url.port)
            stack.callback(writer.close)
            writer.write(start.encode())
        yield
