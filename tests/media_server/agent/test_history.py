from dataclasses import replace

from media_server.agent.history import (
    MAX_CHARS,
    MAX_ITEMS,
    MAX_TURN_CHARS,
    History,
    Item,
    chat_messages,
)


def call(id):
    return Item("tool_call", "{}", tool_call_id=id, tool_name="clock")


def result(id):
    return Item("tool_result", f"{id} is done", tool_call_id=id)


def shape(*items):
    return [(m.role, m.text, len(m.tool_calls)) for m in chat_messages("", items)]


def test_the_oldest_go_once_there_are_too_many_or_too_much():
    history = History()
    items = [Item(["user", "assistant"][n % 2], str(n)) for n in range(MAX_ITEMS + 2)]
    dropped = [old for item in items for old in history.add(item)]
    assert [item.text for item in dropped] == ["0", "1"]
    history.add(Item("user", "x" * (MAX_CHARS - 3)))
    assert [item.text[:3] for item in history.items] == ["201", "xxx"]


def test_the_current_turn_is_never_trimmed():
    history = History()
    long_result = replace(result("a"), text="x" * (MAX_CHARS - 10))
    question, filler = Item("user", "What is on the menu?"), Item("assistant", "One moment.")
    turn = [question, filler, call("a"), Item("user", "Hello?"), long_result, Item("user", "Hm?")]
    for item in [Item("user", "Hi."), Item("assistant", "Hello."), *turn]:
        history.add(item)
    assert history.items == turn
    history.add(Item("assistant", "Soup."))
    history.add(Item("user", "Thanks."))
    assert question not in history.items


def test_even_the_current_turn_has_a_bound():
    history = History()
    for _ in range(20):
        history.add(Item("user", "x" * MAX_CHARS))
    assert sum(len(item.text) for item in history.items) == MAX_TURN_CHARS


def test_roles_take_turns_even_when_nothing_of_a_reply_was_heard():
    items = Item("user", "One."), Item("assistant", ""), Item("user", "Two.")
    assert shape(*items) == [("user", "One. Two.", 0)]


def test_each_call_is_followed_by_a_result_whatever_came_between():
    assert shape(call("a"), call("b"), result("b"), Item("user", "Hello?"), result("a")) == [
        ("assistant", "", 2),
        ("tool", "There is no result yet.", 0),
        ("tool", "b is done", 0),
        ("user", "Hello? [The result of clock has come: a is done]", 0),
    ]


def test_a_result_whose_call_was_forgotten_is_not_sent_as_a_tools():
    assert [role for role, *_ in shape(result("a"))] == ["user"]


def test_truncating_keeps_whole_words():
    item = Item("assistant", "One two three", words=[(300, 3), (600, 7), (900, 13)])
    item.truncate(899)
    assert item.text == "One two"
    item.truncate(0)
    assert item.text == ""
