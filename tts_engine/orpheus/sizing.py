"""How many seats and pages a device gets. How many of them are used follows its measured speed."""

from tts_engine.interface import ModelError
from tts_engine.llm.cache import pages_for
from tts_engine.placement import Placement

PLAIN_SEATS = 4
_MOST_SEATS = 1024
# SNAC is sized before the LLM is loaded: a seat for this much memory is about what the cache will
# turn out to hold.
_BYTES_PER_SEAT = 48 << 20
# A larger step would keep new utterances waiting too long, and be hardly any more efficient.
_MOST_IN_A_STEP = 512
# What a sentence of seven seconds claims. A seat is offered only if the cache can back it so far.
_USUAL_PAGES = pages_for(640)
# Kept out of the cache, for the graphs, the libraries and the self-check's plain layers: this, or
# a sixteenth if that is more.
_SPARE_BYTES = 2 << 30


def default_seats(placement: Placement) -> int:
    if not placement.graphed:
        return PLAIN_SEATS
    return max(PLAIN_SEATS, min(_MOST_SEATS, placement.free_bytes() // _BYTES_PER_SEAT))


def batch_size_for(seats: int) -> int:
    return min(seats, _MOST_IN_A_STEP)


def plan_cache(
    free_bytes: int, bytes_per_page: int, wanted_seats: int, longest_pages: int
) -> tuple[int, int]:
    """How many seats and pages to have, given the memory that the models have left."""
    room = free_bytes - max(_SPARE_BYTES, free_bytes // 16)
    pages = min(room // bytes_per_page, wanted_seats * longest_pages)
    if pages < longest_pages:
        raise ModelError(
            f"Only {free_bytes / 1e9:.1f} GB of memory is left beside the weights, too little for "
            "the cache. Stop other programs that use it, raise --max-memory, or use --engine piper."
        )
    return min(wanted_seats, max(1, pages // _USUAL_PAGES)), pages
