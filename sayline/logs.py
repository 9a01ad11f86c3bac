"""Logging, set up the same way in every process."""

import logging


def start_logging() -> None:
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s", datefmt="%H:%M:%S")
    for package in ("sayline", "signaling", "media_server", "stt_engine", "tts_engine"):
        logging.getLogger(package).setLevel(logging.INFO)
    # The hub's client has a handler of its own, and would note each retry. Our error has the cause.
    logging.getLogger("huggingface_hub").propagate = False
    logging.getLogger("huggingface_hub.utils._http").setLevel(logging.ERROR)
