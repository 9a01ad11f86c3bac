"""The events by which a call's own clients follow its transcripts and its agent."""

from media_server.agent.history import Item
from media_server.agent.reply import AgentError, AgentNews, ItemAdded, Reply, ReplyTimed, ReplyWrote
from media_server.call.leg import Event
from media_server.turns.transcriber import TurnDrafted, TurnNews, TurnTranscribed, UserTurn

News = TurnNews | AgentNews


def event_for(news: News) -> Event | None:
    match news:
        case TurnDrafted(_, text):
            return {"type": "caller.partial", "text": text}
        case TurnTranscribed(UserTurn(problem=str(problem))):
            return {"type": "error", "code": "transcription_failed", "message": problem}
        case TurnTranscribed(UserTurn(text=text)) if text:
            return {"type": "caller.transcript", "text": text}
        case ReplyWrote(reply, text):
            return {"type": "agent.text", "id": reply.id, "text": text}
        case ItemAdded(Item(kind="tool_call") as call, Reply()):
            about = {"id": call.tool_call_id, "name": call.tool_name, "arguments": call.text}
            return {"type": "agent.tool_call", **about}
        case ReplyTimed(reply):
            stages = {name: ms for name, ms in vars(news).items() if name.endswith("_ms")}
            return {"type": "agent.timing", "id": reply.id, **stages}
        case AgentError(code, message) if code != "transcription_failed":  # that has been reported
            return {"type": "error", "code": code, "message": message}
    return None
