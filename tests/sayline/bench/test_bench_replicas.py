from sayline.bench.replicas.conversation import BOOKINGS, Outcome
from sayline.bench.replicas.run import bench_replicas
from sayline.bench.replicas.scores import score, targets


async def test_replicas_that_are_killed_in_turn_lose_nothing_and_repeat_nothing():
    figures = await bench_replicas(calls=4, at_once=4, processes=1, freeze=False)
    assert all(targets(figures).values()), figures
    assert figures["tool_calls"] == 4 * BOOKINGS


def test_each_failure_would_be_counted():
    deliveries = ["a1", "a2", "b1", "b2", "c1"]
    journal = [{"kind": "delivered", "id": each[0], "receipt": each} for each in deliveries]
    results = {"a": "a2", "b": "b1", "c": "Error: book gave no result in 15 s."}
    figures = score([Outcome(2, BOOKINGS), Outcome(1, 1)], results, journal, [])
    assert (figures["handed_on_while_waiting"], figures["delivered_after_answer"]) == (1, 1)
    assert not any(targets(figures).values())
