"""Under `auto`, all the workers of a server have one engine for as long as it runs."""

import asyncio

import psutil
import pytest

from sayline.app.speech_engines import running_engines
from sayline.settings.options import Settings
from sayline_core.errors import ModelError, Unavailable
from tests.support.doubles import ToneBackend, until
from tests.support.workers import tcp_worker


async def engine_of(worker):
    try:
        return (await worker.client.status()).engine
    except Unavailable:
        return None


async def kill(worker):
    psutil.Process(pid := worker.pid).kill()
    await until(lambda: worker.pid != pid, timeout=120)


async def test_orpheus_that_fails_on_a_restart_is_waited_for_and_not_replaced(machine, caplog):
    machine.plug("H100")
    async with asyncio.timeout(240), running_engines(Settings()) as engines:
        await engines.ready()
        machine.orpheus("refuse")
        await kill(worker := engines.workers[0])
        await until(lambda: "ran out of memory" in caplog.text, timeout=120)
        machine.orpheus("slow")
        assert await until(lambda: engine_of(worker), timeout=120) == "orpheus"


async def test_piper_stays_when_the_card_has_become_free(machine):
    machine.plug("H100")
    (machine.bin / "gcc").rename(machine.bin / "later")
    async with asyncio.timeout(240), running_engines(Settings()) as engines:
        await engines.ready()
        (machine.bin / "later").rename(machine.bin / "gcc")
        await kill(worker := engines.workers[0])
        assert await until(lambda: engine_of(worker), timeout=120) == "piper"


@pytest.mark.parametrize(
    ("cards", "fails", "engines", "left_out"),
    [
        (["T4", "H100", "4090"], None, {"gpu1": "orpheus", "gpu2": "orpheus"}, ["gpu0"]),
        (["1g.10gb", "3g.40gb"], None, {"gpu1": "orpheus"}, ["gpu0"]),
        (["T4", "L4"], None, {"gpu0": "piper"}, []),
        (["H100", "H100"], "GPU-0", {"gpu0": "piper", "gpu1": "piper"}, []),
        (["H100", "H100"], "GPU-1", {"gpu0": "orpheus", "gpu1": None}, ["gpu1"]),
    ],
)
async def test_several_cards_never_mix_engines(machine, caplog, cards, fails, engines, left_out):
    machine.plug(*cards)
    if fails:
        machine.orpheus("refuse", fails)
    async with asyncio.timeout(240), running_engines(Settings(gpus="all")) as running:
        await running.ready()
        found = [await engine_of(worker) for worker in running.workers]
        assert dict(zip(running.addresses()[""], found, strict=True)) == engines
    assert [line.split()[2] for line in caplog.messages if "is left out" in line] == left_out


async def test_a_card_beside_workers_elsewhere_never_takes_piper(machine):
    machine.plug("V100")
    async with (
        asyncio.timeout(240),
        tcp_worker(ToneBackend()) as other,
        running_engines(Settings(gpus="all", worker=(other.url,))) as running,
    ):
        with pytest.raises(ModelError, match="Orpheus cannot run here"):
            await running.ready()
