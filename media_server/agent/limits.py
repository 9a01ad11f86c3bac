"""What the holder of a token or a client secret may spend of the operator's chat model."""

from sayline_core.token_bucket import TokenBucket

# A lively conversation has about ten replies a minute, of some tens of tokens each.
REPLIES_PER_MINUTE, _MAX_REPLIES_AT_ONCE = 30, 20
MAX_REPLY_TOKENS = 1024
# A call has one for each second that the caller talks, and three more for each turn.
PREFILLS_PER_S, MAX_PREFILLS_AT_ONCE = 2, 20


class ReplyLimits:
    """One holder's calls share these, so that a new call does not start them afresh."""

    def __init__(self) -> None:
        self.replies = TokenBucket(REPLIES_PER_MINUTE / 60, _MAX_REPLIES_AT_ONCE)
        # A caller cannot know how many drafts their pauses start, so those are counted apart.
        self.drafts = TokenBucket(REPLIES_PER_MINUTE / 60, _MAX_REPLIES_AT_ONCE)
        self.prefills = TokenBucket(PREFILLS_PER_S, MAX_PREFILLS_AT_ONCE)
