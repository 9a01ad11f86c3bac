import random

from chat_engine.local.prefix_cache import PrefixCache


def test_the_least_recently_used_goes_first_from_its_end():
    cache = PrefixCache(6)
    assert cache.add([1, 2, 3, 4]) == (0, [0, 1, 2, 3])
    assert cache.add([1, 2, 8, 9]) == (2, [4, 5])
    assert cache.find([1, 2, 3, 4, 5]) == [0, 1, 2, 3]
    assert cache.add([1, 7]) == (1, [5])
    assert cache.find([1, 2, 8, 9]) == [0, 1, 4]
    assert cache.find([2, 3]) == []


def test_a_slot_is_found_only_by_the_very_tokens_that_filled_it():
    chance, cache, filled_by = random.Random(0), PrefixCache(12), {}
    for _ in range(2000):
        tokens = chance.choices(range(2), k=chance.randrange(16))
        known, slots = cache.add(tokens)
        filled_by |= {slot: tokens[: at + 1] for at, slot in enumerate(slots, known)}
        found = [filled_by[slot] for slot in cache.find(tokens)]
        assert found == [tokens[: at + 1] for at in range(min(len(tokens), 12))]
    assert filled_by.keys() == set(range(12))
