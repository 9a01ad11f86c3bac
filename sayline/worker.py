"""The engine worker's entry point, and the command that starts one."""

import json
import sys
from dataclasses import asdict
from pathlib import Path

from sayline.engines import EngineSpec
from sayline.logs import start_logging
from tts_engine.worker.process import run_worker


def worker_command(spec: EngineSpec) -> list[str]:
    # Import from the working directory only when that is where Sayline itself is.
    safe_path = [] if Path.cwd() == Path(__file__).parent.parent else ["-P"]
    return [sys.executable, *safe_path, "-m", "sayline.worker", json.dumps(asdict(spec))]


if __name__ == "__main__":
    start_logging()
    sys.exit(run_worker(EngineSpec(**json.loads(sys.argv[1])).load, Path(sys.argv[2])))
