"""Prints findings as JSON, for `sayline doctor` to learn those of `--worker-python`'s environment.

The arguments are a `Workload` as JSON, and perhaps a value of CUDA_VISIBLE_DEVICES.
"""

import json
import sys
from dataclasses import asdict

from sayline.preflight.checks import Preflight, Workload

if __name__ == "__main__":
    preflight = Preflight(Workload(**json.loads(sys.argv[1])), next(iter(sys.argv[2:]), None))
    print(json.dumps([asdict(finding) for finding in preflight.findings()]))
