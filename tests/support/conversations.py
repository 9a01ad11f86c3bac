"""Conversations whose roles are out of turn."""

import random

from chat_engine.interface import ChatMessage, ToolCall

SYSTEM = ChatMessage("system", "You take table bookings.")
USER = ChatMessage("user", "A table for two.")
ASSISTANT = ChatMessage("assistant", "How can I help?")
CALL = ChatMessage("assistant", "", (ToolCall("abcdefghi", "book", '{"seats": 2}'),))
RESULT = ChatMessage("tool", "Booked.", tool_call_id="abcdefghi")
NOTE = ChatMessage("system", "The kitchen has closed.")

OUT_OF_TURN = {
    "a greeting": (SYSTEM, ASSISTANT, USER),
    "instructions alone": (SYSTEM,),
    "nothing": (),
    "a reply after a reply": (SYSTEM, USER, ASSISTANT),
    "a later system message": (SYSTEM, USER, ASSISTANT, NOTE, USER),
    "talk while a tool runs": (SYSTEM, USER, CALL, RESULT, USER),
}


def random_conversation(seed):
    """Any roles in any order. Results may be missing, late or repeated, and any text empty."""
    chance, messages = random.Random(seed), []
    ids = ["call_0", "call_1", "abcdefghi", ""]
    for n in range(chance.randrange(9)):
        role = chance.choice(["system", "user", "assistant", "assistant", "tool"])
        text = chance.choice([f"Line {n}."] * 4 + ["", " "])
        calls = [
            ToolCall(chance.choice(ids), "book", chance.choice(['{"seats": 2}', "", "[", "3"]))
            for _ in range(chance.randrange(3) if role == "assistant" else 0)
        ]
        id = chance.choice(ids) if role == "tool" else None
        messages.append(ChatMessage(role, text, tuple(calls), id))
    return tuple(messages)
