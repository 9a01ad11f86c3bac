import json
import subprocess

import numpy as np
import pytest

from sayline_core.errors import ModelError
from stt_engine.smart_turn import SmartTurn
from tests.support.environments import CLIENTS, python_with
from tests.support.turn_model import published_turn_model, write_turn_model


@pytest.mark.parametrize("repeats", [0, 1, 5])
def test_its_features_are_those_that_the_model_learned_on(caller_speech, tmp_path, repeats):
    from transformers import WhisperFeatureExtractor

    pcm = np.tile(caller_speech, repeats)
    audio = np.concatenate([np.zeros(128_000), pcm / 32768])[-128_000:]
    extract = WhisperFeatureExtractor(chunk_length=8)
    [expected] = extract(audio, sampling_rate=16000, do_normalize=True).input_features
    features = SmartTurn(str(write_turn_model(tmp_path / "turn.onnx"))).features(pcm)
    assert features.shape == (80, 800)
    assert np.abs(features - expected).max() < 1e-3


def test_the_published_weights_give_what_they_give_in_pipecat(caller_speech, tmp_path):
    cut_off, quiet = caller_speech[: len(caller_speech) * 3 // 4], np.zeros(3200, np.int16)
    clips = [
        np.concatenate([pcm, quiet]) for pcm in (caller_speech, cut_off, np.tile(caller_speech, 5))
    ]
    np.savez(tmp_path / "clips.npz", *clips)
    command = [python_with("pipecat"), CLIENTS / "pipecat_smart_turn.py", tmp_path / "clips.npz"]
    expected = json.loads(subprocess.check_output(command, timeout=120))
    model = SmartTurn(str(published_turn_model()))
    found = [model.finished(clip) for clip in clips]
    # The model rounds to 8 bits inside, which magnifies the features' last digits.
    assert found == pytest.approx(expected, abs=0.1)
    assert found[0] > 0.5 > found[1]


def test_a_file_of_another_kind_is_refused(tmp_path):
    (tmp_path / "text").write_text("<html>")
    longer = write_turn_model(tmp_path / "longer", frames=3000)
    raw = write_turn_model(tmp_path / "raw", squash="Identity")
    for path in (tmp_path / "text", longer, raw):
        with pytest.raises(ModelError, match="is not a Smart Turn v3 model"):
            SmartTurn(str(path))
    with pytest.raises(ModelError, match=r"--turn-model .* is not a file"):
        SmartTurn(str(tmp_path))
