"""The child process that runs the preflight in `--worker-python`'s environment, for `doctor`."""

import json
from dataclasses import asdict
from typing import Any

from sayline.preflight.checks import Preflight, Workload


def main(config: dict[str, Any]) -> None:
    preflight = Preflight(Workload(**config["workload"]), config["card"])
    print(json.dumps([asdict(finding) for finding in preflight.findings()]))
