from itertools import chain

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tts_engine.nn.llm.cache import PAGE_TOKENS
from tts_engine.nn.llm.page_allocator import PageAllocator

PAGES = 8
PREFIXES = [[], [], [1] * 70, [2] * 130]


def test_an_overrun_takes_pages_that_others_have_yet_to_use_and_then_the_youngests():
    book = PageAllocator(slots=4, pages=6, context=6 * PAGE_TOKENS)
    old, middle, young = slots = [book.open(2 * PAGE_TOKENS) for _ in range(3)]
    assert book.open(1) is None
    for slot, pages in ((young, 1), (middle, 1), (old, 4)):
        book.grow(slot, pages * PAGE_TOKENS)
    book.filled[slots] = 9
    book.grow(young, 2 * PAGE_TOKENS)  # it waits, and keeps what it has
    assert (book.held[slots].tolist(), book.filled[slots].tolist()) == ([4, 1, 1], [9, 9, 9])
    book.grow(old, 5 * PAGE_TOKENS)
    assert (book.held[slots].tolist(), book.filled[slots].tolist()) == ([5, 1, 0], [9, 9, 0])


@given(st.lists(st.tuples(st.sampled_from(["open", "grow", "close"]), st.integers(0, 99))))
def test_no_page_is_given_twice_or_lost_and_all_can_finish(moves):
    book, lengths = PageAllocator(slots=4, pages=PAGES, context=PAGES * PAGE_TOKENS), {}
    for move, number in moves:
        prefix = PREFIXES[number % len(PREFIXES)]
        if move == "open" and (slot := book.open(len(prefix) + 1 + number, prefix)) is not None:
            lengths[slot] = len(prefix) // PAGE_TOKENS
        elif lengths:
            slot = list(lengths)[number % len(lengths)]
            if move == "close":
                book.close(slot)
                del lengths[slot]
            else:
                lengths[slot] = min(PAGES, lengths[slot] + 1 + number // 50)
                book.grow(slot, lengths[slot] * PAGE_TOKENS)
                if book.held[slot] < lengths[slot]:
                    assert book.open(1) is None  # nothing new gets ahead of one that waits
        own = [book.table[slot, book._prefix_pages[slot] : book.held[slot]] for slot in lengths]
        shared = [prefix.pages for prefix in book._prefixes.values()]
        assert sorted(chain(*own, *shared, book._free_pages)) == list(range(PAGES))

    while lengths:
        waiting = len(lengths)
        for slot in list(lengths):
            book.grow(slot, PAGES * PAGE_TOKENS)
            if book.held[slot] == PAGES:
                book.close(slot)
                del lengths[slot]
        assert len(lengths) < waiting
    assert book.unclaimed == PAGES


def test_a_prefix_is_kept_until_its_pages_are_needed_and_the_least_recently_used_goes_first():
    book = PageAllocator(slots=1, pages=5, context=5 * PAGE_TOKENS)

    def skipped_tokens(voice):
        slots = np.array([book.open(3 * PAGE_TOKENS, [voice] * 2 * PAGE_TOKENS)])
        book.grow(slots[0], 3 * PAGE_TOKENS)
        list(book.cached_prefixes(slots))
        (skipped,) = book.filled[slots]
        book.fill(slots, 3 * PAGE_TOKENS - book.filled[slots])
        book.close(slots[0])
        return skipped

    assert [skipped_tokens(voice) for voice in (1, 2, 1, 3, 1, 2)] == [0, 0, 128, 0, 128, 0]
