"""Prints what Pipecat's Smart Turn makes of each clip in an .npz file of 16 kHz PCM."""

import json
import sys

import numpy as np
from pipecat.audio.turn.smart_turn.local_smart_turn_v3 import LocalSmartTurnAnalyzerV3

analyzer = LocalSmartTurnAnalyzerV3(sample_rate=16000)
clips = [pcm / np.float32(32768) for pcm in np.load(sys.argv[1]).values()]
print(json.dumps([analyzer._predict_endpoint(clip)["probability"] for clip in clips]))
