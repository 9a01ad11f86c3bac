from unittest.mock import AsyncMock

from sayline.app.agent_models import AgentModels
from sayline.bench.isolation.requests import heavy_cases
from stt_engine.interface import Transcription
from tests.support.servers import tone_server


async def test_each_http_request_gets_the_answer_that_the_benchmark_expects(caller_speech):
    transcriber = AsyncMock(**{"read.return_value": Transcription(" Words.")})
    async with tone_server(None, AgentModels(transcriber), api_key=("k",)) as http:
        http.headers["Authorization"] = "Bearer k"
        # The wait and the Realtime event would take ten seconds more.
        cases = heavy_cases(http._base_url, caller_speech, minutes=1)
        cases = [case for case in cases if case.expected.isdigit()]
        answers = {case.name: set(await case.send(http)) for case in cases}
    assert answers == {case.name: {case.expected} for case in cases}
    assert transcriber.read.call_count == 34
