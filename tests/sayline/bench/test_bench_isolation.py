from unittest.mock import AsyncMock, Mock

from sayline.app.agent_models import AgentModels
from sayline.bench.isolation.requests import heavy_cases
from stt_engine.interface import Transcription
from tests.support.servers import tone_server


async def test_each_heavy_request_gets_the_answer_that_the_benchmark_expects(caller_speech):
    transcriber = AsyncMock(**{"read.return_value": Transcription(" Words.")})
    async with tone_server(
        None, AgentModels(transcriber, Mock(model="any")), api_key=("k",)
    ) as http:
        http.headers["Authorization"] = "Bearer k"
        _, *cases = heavy_cases(http._base_url, caller_speech, minutes=1)
        answers = {case.name: set(await case.send(http)) for case in cases}
    assert answers == {case.name: {case.expected} for case in cases}
    assert transcriber.read.call_count == 34
