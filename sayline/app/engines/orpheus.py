"""Orpheus and Maya1: the checks that come before torch is imported. `codec_llm` does the rest."""

import logging
import os

from sayline.app.engine_spec import EngineSpec
from sayline.app.engines.packages import require_orpheus_packages
from sayline.preflight.cards import VISIBLE
from sayline.preflight.checks import Preflight
from sayline_core.errors import ModelError
from sayline_core.fallbacks import Fallbacks
from tts_engine.engine.backend import Backend

logger = logging.getLogger(__name__)


def fetch(spec: EngineSpec, *, download: bool) -> str:
    require_orpheus_packages()
    from sayline.app.engines.codec_llm import fetch

    return " with ".join(source.name for source in fetch(spec, download=download))


def load(spec: EngineSpec, fallbacks: Fallbacks) -> Backend:
    preflight, warnings = Preflight(spec.workload), []
    for finding in preflight.findings():
        if finding.verdict == "problem":
            raise ModelError(finding.refusal(spec.family.name))
        if finding.verdict == "warning":
            warnings.append(finding.text)
    for warning in warnings:
        logger.warning("%s", warning)
    if preflight.torch_lacks_kernels:  # the preflight has passed, so the model can run on the CPU
        os.environ[VISIBLE] = ""
    return load_after_preflight(spec, fallbacks, needs_gpu=preflight.needs_gpu)


def load_after_preflight(spec: EngineSpec, fallbacks: Fallbacks, *, needs_gpu: bool) -> Backend:
    require_orpheus_packages()
    import torch

    if needs_gpu and not torch.cuda.is_available():
        raise ModelError(
            f"The driver offers a GPU, but torch {torch.__version__} cannot use it. "
            "Install torch again."
        )
    from sayline.app.engines.codec_llm import load

    return load(spec, fallbacks)
