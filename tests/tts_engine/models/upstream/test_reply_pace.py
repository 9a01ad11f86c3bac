from tts_engine.models.upstream.pace import ReplyPace


def test_a_reply_slower_than_real_time_limits_the_requests_for_a_while():
    pace = ReplyPace()
    pace.note(8, audio_s=4, seconds=4.1, now=0)
    pace.note(8, audio_s=0.5, seconds=2, now=0)
    assert pace.allows(100, now=0)
    pace.note(6, audio_s=4, seconds=5, now=0)
    pace.note(8, audio_s=4, seconds=6, now=0)
    assert (pace.allows(5, 1), pace.allows(6, 1), pace.allows(6, 31)) == (True, False, True)
