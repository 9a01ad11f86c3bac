// What is measured of a call: each side's level and activity, and the server's figures.

import { Meter } from "./meter.js";

const $ = (id) => document.getElementById(id);
const FIGURES_EVERY_MS = 500;
const ECHO_NOTE = "Your microphone picks up the voice, so the server is removing that echo.";
const TRANSPORTS = { webrtc: "WebRTC", websocket: "WebSocket" };
const ACTIVITY = {
  "speech.started": ["voice", "Speaking"],
  "speech.paused": ["voice", "Paused"],
  "speech.resumed": ["voice", "Speaking"],
  "speech.ended": ["voice", "Silent"],
  "caller.started": ["caller", "Speaking"],
  "caller.stopped": ["caller", "Silent"],
};

export class Gauges {
  #meters = { voice: new Meter($("voice-level")), caller: new Meter($("caller-level")) };

  /** For as long as `call` keeps its present connection, after which `stop` must be called. */
  async start(call, context, microphone) {
    this.#meters.voice.follow(context, call.voice);
    if (microphone) this.#meters.caller.follow(context, microphone);
    else showActivity("caller", "No microphone");
    $("transport").textContent = TRANSPORTS[call.transport];
    for (const { id } = call; call.id === id; ) {
      // A failure shows as a lost call soon enough.
      const figures = await call.figures().catch(() => null);
      if (figures && call.id === id) {
        $("buffer").textContent = `${figures.buffer_ms} ms`;
        $("underruns").textContent = figures.underruns;
        showEcho(figures.echo);
      }
      await new Promise((resolve) => setTimeout(resolve, FIGURES_EVERY_MS));
    }
  }

  follow(event) {
    if (event.type in ACTIVITY) showActivity(...ACTIVITY[event.type]);
    if (event.type === "speech.started") $("ttfa").textContent = `${event.ttfa_ms} ms`;
  }

  stop() {
    for (const [side, meter] of Object.entries(this.#meters)) {
      meter.stop();
      showActivity(side, "Silent");
    }
    $("buffer").textContent = $("transport").textContent = "–";
    showEcho(false);
  }
}

function showActivity(side, label) {
  $(`${side}-state`).textContent = label;
  $(`${side}-state`).classList.toggle("active", label === "Speaking");
}

function showEcho(found) {
  const note = found ? ECHO_NOTE : "";
  if ($("echo").textContent !== note) $("echo").textContent = note; // or it is read out again
}
