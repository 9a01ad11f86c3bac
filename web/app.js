// Wires the page to a call.

import { Call, Server } from "./call.js";
import { Meter } from "./meter.js";
import { Settings } from "./settings.js";
import { TalkButton } from "./talk.js";
import { Transcript } from "./transcript.js";

const FIGURES_EVERY_MS = 500;
const RETRY_MS = 1000;
// For each state: what the header says, and what its button does.
const STATES = {
  waiting: ["Waiting for the server", "Connect"],
  idle: ["Not connected", "Connect"],
  connecting: ["Connecting", "Connect"],
  live: ["Connected", "Hang up"],
  lost: ["Connection lost", "Reconnect"],
};
// A `say` that gets one of these was never queued, so no `speech.ended` will follow.
const REFUSALS = ["invalid_request", "queue_full", "call_ending"];
const ECHO_NOTE = "Your microphone picks up the voice, so the server is removing that echo.";
const MICROPHONE_TROUBLE = {
  NotAllowedError: ["Microphone blocked.", "Allow it in the address bar and connect again."],
  NotFoundError: ["No microphone found.", "Plug one in and connect again."],
  TypeError: ["No microphone on this page.", "Browsers allow it only on localhost or HTTPS."],
};

const $ = (id) => document.getElementById(id);
const server = new Server();
const transcript = new Transcript($("transcript"));
const meters = { voice: new Meter($("voice-level")), caller: new Meter($("caller-level")) };
const settings = new Settings($("settings"), configure);
const talk = new TalkButton($("talk"), (pressed) => call?.send({ type: "talk", pressed }));
let call = null;
let microphone = null;
let audioContext = null;
let said = 0;

function setState(state) {
  document.body.dataset.state = state;
  [$("status").textContent, $("call").textContent] = STATES[state];
  $("call").disabled = state === "waiting" || state === "connecting";
  $("say").disabled = state !== "live";
  $("interrupt").disabled = !transcript.busy;
  configure();
}

function configure() {
  const { values } = settings;
  const live = document.body.dataset.state === "live";
  $("talk").hidden = !values.push_to_talk;
  // First, so that a release is sent while the server still takes one.
  talk.enabled = live && values.push_to_talk && microphone !== null;
  if (live) call.send({ type: "configure", word_events: true, ...values });
}

function showEcho(found) {
  const note = found ? ECHO_NOTE : "";
  if ($("echo").textContent !== note) $("echo").textContent = note; // or it is read out again
}

function notify(title, text, { mild = false } = {}) {
  $("notice-title").textContent = title;
  $("notice-text").textContent = text;
  $("notice").classList.toggle("mild", mild);
  $("notice").hidden = false;
}

function showActivity(side, label, active = false) {
  $(`${side}-state`).textContent = label;
  $(`${side}-state`).classList.toggle("active", active);
}

function tagButton(tag) {
  const button = document.createElement("button");
  button.type = "button";
  button.textContent = tag;
  button.onclick = () => {
    const { selectionEnd: at, value } = $("text");
    const gap = /\S$/.test(value.slice(0, at)) ? " " : "";
    $("text").setRangeText(`${gap}${tag} `, at, at, "end");
    $("text").focus();
  };
  return button;
}

async function meetServer() {
  setState("waiting");
  try {
    const { voices, described, tags } = await server.request("v1/voices");
    $("voice").replaceChildren(...voices.map((name) => new Option(name)));
    $("tags").replaceChildren(...tags.map(tagButton));
    $("description").hidden = !described;
    $("engine").textContent = (await server.request("v1/stats")).engine;
    $("key-form").hidden = $("notice").hidden = true;
    setState("idle");
  } catch (error) {
    if (error.code === "invalid_api_key") {
      $("key-form").hidden = false;
      $("status").textContent = "Needs a key";
      if (server.key) notify("Wrong key.", "The server did not accept it.");
    } else if (error.code === "forbidden_origin") {
      notify("Refused.", error.message);
    } else {
      if (error.code === "unavailable") $("status").textContent = "Loading the voice";
      setTimeout(meetServer, RETRY_MS);
    }
  }
}

async function openMicrophone() {
  try {
    return await navigator.mediaDevices.getUserMedia({ audio: { echoCancellation: true } });
  } catch (error) {
    const [title, advice] = MICROPHONE_TROUBLE[error.name] ?? ["Microphone failed.", error.message];
    notify(title, `${advice} Until then you can listen, and stop the voice with Interrupt.`, {
      mild: true,
    });
    return null;
  }
}

async function connect() {
  $("notice").hidden = true;
  setState("connecting");
  audioContext = new AudioContext(); // now, while the click still allows sound
  microphone = await openMicrophone();
  try {
    call = new Call(server, follow);
    $("speaker").srcObject = await call.connect(microphone);
  } catch (error) {
    tidyUp("idle");
    const reason = error instanceof TypeError ? "the server cannot be reached" : error.message;
    notify("Could not connect:", `${reason}.`);
    return;
  }
  meters.voice.follow(audioContext, $("speaker").srcObject);
  if (microphone) meters.caller.follow(audioContext, microphone);
  else showActivity("caller", "No microphone");
  setState("live");
  $("text").focus();
  pollFigures(call);
}

function tidyUp(state) {
  microphone?.getTracks().forEach((track) => track.stop());
  audioContext.close();
  call = microphone = $("speaker").srcObject = null;
  for (const [side, meter] of Object.entries(meters)) {
    meter.stop();
    showActivity(side, "Silent");
  }
  $("buffer").textContent = "–";
  showEcho(false);
  transcript.abandon("cancelled");
  setState(state);
}

function follow(event) {
  switch (event.type) {
    case "speech.started":
      transcript.start(event.id, event.ttfa_ms);
      $("ttfa").textContent = `${event.ttfa_ms} ms`;
      showActivity("voice", "Speaking", true);
      break;
    case "speech.word":
      transcript.word(event.id, event.text);
      break;
    case "speech.paused":
      transcript.pause(event.id);
      showActivity("voice", "Paused");
      break;
    case "speech.resumed":
      transcript.resume(event.id);
      showActivity("voice", "Speaking", true);
      break;
    case "speech.ended":
      transcript.end(event);
      showActivity("voice", "Silent");
      break;
    case "caller.started":
      showActivity("caller", "Speaking", true);
      break;
    case "caller.stopped":
      showActivity("caller", "Silent");
      break;
    case "error":
      notify("The server says:", `${event.message}.`);
      if (REFUSALS.includes(event.code)) transcript.abandon("error", [event.id]);
      break;
    case "call.ended":
      tidyUp(event.reason === "hangup" ? "idle" : "lost");
      if (event.reason === "shutdown") notify("Connection lost.", "The server has shut down.");
      else if (event.reason !== "hangup") notify("Connection lost.", "The line went dead.");
      break;
  }
  $("interrupt").disabled = !transcript.busy;
}

async function pollFigures(polled) {
  while (call === polled) {
    // A failure shows as a lost call soon enough.
    const figures = await polled.figures().catch(() => null);
    if (figures && call === polled) {
      $("buffer").textContent = `${figures.buffer_ms} ms`;
      $("underruns").textContent = figures.underruns;
      showEcho(figures.echo);
    }
    await new Promise((resolve) => setTimeout(resolve, FIGURES_EVERY_MS));
  }
}

function say() {
  const text = $("text").value.trim();
  if (!text || $("say").disabled) return;
  const voice = $("description").value.trim() || $("voice").value;
  const message = { id: `page-${++said}`, text, voice };
  transcript.add(message.id, text, message.voice);
  $("interrupt").disabled = false;
  $("text").select();
  call.send({ type: "say", ...message });
}

$("call").onclick = () => (call ? call.hangUp() : connect());
$("interrupt").onclick = () => call.send({ type: "interrupt" });
$("composer").onsubmit = (event) => {
  event.preventDefault();
  say();
};
$("text").onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  say();
};
$("description").oninput = () => ($("voice").disabled = $("description").value.trim() !== "");
$("key-form").onsubmit = (event) => {
  event.preventDefault();
  server.key = $("key").value.trim();
  meetServer();
};
addEventListener("keydown", (event) => event.key === "Escape" && $("interrupt").click());
addEventListener("pagehide", () => call?.hangUp());

meetServer();
