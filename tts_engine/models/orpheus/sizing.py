"""How many slots and pages a device gets: what its measured pace can use, as memory allows."""

from sayline_core.errors import ModelError
from tts_engine.nn.llm.cache import pages_for
from tts_engine.nn.placement import Placement

PLAIN_SLOTS = 4
# Where slots alone decide admission, a device gets as many as its memory allows, up to this.
MAX_SLOTS = 1024
# SNAC is sized before another engine's LLM is loaded: a slot for this much memory is about what
# that engine's cache will turn out to hold.
_BYTES_PER_SLOT = 48 << 20
# What a sentence of seven seconds claims. A slot is offered only if the cache can back it so far.
USUAL_PAGES = pages_for(640)
# Beyond the usual sentences, the cache has room for this many of the longest prompts and pieces.
# That is about a dozen cloned voices, each with a recording of the greatest length.
_MAX_PIECES = 4
# Kept out of the cache, for the libraries and the self-check's plain layers: this, or a sixteenth
# of the free memory if that is more.
_SPARE_BYTES = 1536 << 20
# What a slot takes outside the cache, most of it for its row of SNAC's activations.
_ROW_BYTES = 6 << 20


def slots_beside_other_engine(placement: Placement) -> int:
    if not placement.graphed:
        return PLAIN_SLOTS
    return max(PLAIN_SLOTS, min(MAX_SLOTS, placement.free_bytes() // _BYTES_PER_SLOT))


def slots_for(streams: int) -> int:
    """Slots for this many real-time streams, and for the pieces that are made ahead of them."""
    return streams + max(PLAIN_SLOTS, streams // 4)


def plan_cache(
    free_bytes: int,
    bytes_per_page: int,
    wanted_slots: int,
    longest_pages: int,
    pages_per_slot: int | None = None,
) -> tuple[int, int]:
    """How many slots and pages to have, given the memory that the models have left.

    Without `pages_per_slot`, every slot would like room for the longest piece.
    """
    room = free_bytes - max(_SPARE_BYTES, free_bytes // 16)
    slots = min(wanted_slots, max(1, room // (USUAL_PAGES * bytes_per_page + _ROW_BYTES)))
    wanted_pages = slots * (pages_per_slot or longest_pages) + _MAX_PIECES * longest_pages
    pages = min((room - slots * _ROW_BYTES) // bytes_per_page, wanted_pages, slots * longest_pages)
    if pages < longest_pages:
        raise ModelError(
            f"Only {free_bytes / 1e9:.1f} GB of memory is left beside the weights, too little for "
            "the cache. Stop other programs that use it, raise --max-memory, or use --engine piper."
        )
    return slots, pages
