"""Real Chromium as a bare WebRTC peer."""

import shlex
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.async_api import async_playwright

from tests.support.chromium import LOOPBACK_ONLY, WEBRTC_FLAGS, find_chromium


@asynccontextmanager
async def chromium_page(enter=()):
    """A page that has `BrowserPeer`. `enter` starts the browser in a network namespace."""
    async with async_playwright() as playwright:
        with TemporaryDirectory() as folder:
            launcher = Path(folder) / "chromium"
            command = shlex.join([*enter, find_chromium(playwright)])
            launcher.write_text(f'#!/bin/sh\nexec {command} "$@"\n')
            launcher.chmod(0o700)
            flags = [*WEBRTC_FLAGS, "--autoplay-policy=no-user-gesture-required"]
            flags += [] if enter else [LOOPBACK_ONLY]
            async with await playwright.chromium.launch(
                executable_path=launcher, args=flags
            ) as browser:
                page = await browser.new_page()
                await page.add_init_script(path=Path(__file__).with_suffix(".js"))
                yield page


@asynccontextmanager
async def browser_peer(page, answer, **options):
    """Gives a function that evaluates JavaScript, in which the peer is `peer`."""
    peer = await page.evaluate_handle("new BrowserPeer()")

    def js(expression, value=None):
        return peer.evaluate(f"async (peer, value) => {expression}", value)

    try:
        await js("peer.accept(value)", await answer(await js("peer.offer(value)", options)))
        yield js
    finally:
        await js("peer.close()")
