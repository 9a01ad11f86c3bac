import os
import sys
import urllib.request
import zipfile
from pathlib import Path

from tests.support.servers import run, served

ROOT = Path(__file__).parents[2]


def test_the_wheel_serves_the_page_from_outside_the_checkout(tmp_path, piper):
    built = run(
        "-m",
        "hatchling",
        "build",
        "-t",
        "wheel",
        "-d",
        tmp_path,
        command=[sys.executable],
        cwd=ROOT,
    )
    assert built.returncode == 0, built.stderr
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    packages = {path.name for path in site.iterdir() if path.suffix != ".dist-info"}
    assert packages == {"sayline", "signaling", "media_server"} | {
        f"{kind}_engine" for kind in ("chat", "stt", "tts")
    }

    (site / "sayline" / "web" / "proof.txt").write_text("from the wheel")
    env = {**os.environ, "PYTHONPATH": str(site)}
    with served("--model", "en_US-ljspeech-medium", cwd=tmp_path, env=env) as server:
        for path in (*(ROOT / "web").iterdir(), site / "sayline" / "web" / "proof.txt"):
            with urllib.request.urlopen(f"{server.url}/{path.name}") as response:
                assert response.read() == path.read_bytes()
