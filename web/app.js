// Wires the page to a call.

import { Composer } from "./composer.js";
import { Gauges } from "./gauges.js";
import { Call, request } from "./sayline.js";
import { Settings } from "./settings.js";
import { TalkButton } from "./talk.js";
import { Transcript } from "./transcript.js";

const RETRY_MS = 1000;
const TOKEN_PREFIX = "sl_";
const MAX_VISITOR_CHARS = 4000;
const MILD = { mild: true };
// For each state: what the header says, and what its button does.
const STATES = {
  waiting: ["Waiting for the server", "Connect"],
  locked: ["Needs a key", "Connect"],
  loading: ["Loading the models", "Connect"],
  idle: ["Not connected", "Connect"],
  connecting: ["Connecting", "Connect"],
  live: ["Connected", "Hang up"],
  reconnecting: ["Reconnecting", "Hang up"],
  lost: ["Connection lost", "Reconnect"],
};
// A `say` that gets one of these was never queued, so no `speech.ended` will follow.
const REFUSALS = ["invalid_request", "queue_full", "call_ending"];
const ENDINGS = {
  lost: "The line went dead.",
  shutdown: "The server has shut down.",
  idle_timeout: "Nothing was said for too long.",
  max_duration: "The call reached the server's time limit.",
  replaced: "This link was used to call from somewhere else.",
};
const MICROPHONE_TROUBLE = {
  NotAllowedError: ["Microphone blocked.", "Allow it in the address bar and connect again."],
  NotFoundError: ["No microphone found.", "Plug one in and connect again."],
  TypeError: ["No microphone on this page.", "Browsers allow it only on localhost or HTTPS."],
};

const $ = (id) => document.getElementById(id);
const transcript = new Transcript($("transcript"));
const gauges = new Gauges();
const composer = new Composer(sendText, applyChoice);
const settings = new Settings($("settings"), applySettings);
const talk = new TalkButton($("talk"), (pressed) => call?.send({ type: "talk", pressed }));
const linkToken = new URLSearchParams(location.hash.slice(1)).get("token");
let token = linkToken;
let state = "waiting";
let agent = { available: false, control: true };
let call = null;
let microphone = null;
let audioContext = null;
let said = 0;

// Without `control` the page cannot type to speak, so with no agent it only talks and listens.
const conversing = () => agent.available && ($("converse").checked || !agent.control);
const configure = (fields) => call?.send({ type: "configure", ...fields });

function setState(next = state) {
  state = next;
  const shown = state === "idle" && conversing() && !agent.ready ? "loading" : state;
  document.body.dataset.state = shown;
  document.body.dataset.mode = conversing() ? "converse" : agent.control ? "speak" : "listen";
  [$("status").textContent, $("call").textContent] = STATES[shown];
  $("start").disabled = !["idle", "lost"].includes(shown);
  $("call").disabled = $("start").disabled && !["live", "reconnecting"].includes(shown);
  // A call that has been given a language cannot go back to the default.
  $("language").options[0].disabled = call !== null && composer.language !== "";
  $("say").disabled = state !== "live";
  $("interrupt").disabled = !transcript.busy;
  $("key-form").hidden = state !== "locked";
  $("talk").hidden = !settings.values.push_to_talk;
  talk.enabled = state === "live" && settings.values.push_to_talk && microphone !== null;
}

function applySettings() {
  setState(); // first, so that a release is sent while the server still takes one
  configure(settings.values);
}

function applyChoice(fields) {
  setState();
  configure(fields);
}

function applyMode() {
  composer.kind = conversing() ? "ask" : "say";
  setState();
  configure({ agent: conversing() });
}

function notify(title, text, { mild = false } = {}) {
  $("notice-title").textContent = title;
  $("notice-text").textContent = text;
  $("notice").classList.toggle("mild", mild);
  $("notice").hidden = false;
}

async function meetServer() {
  const get = (path) => request(path, { token });
  try {
    const [voices, about] = await Promise.all([get("v1/voices"), get("v1/agent")]);
    composer.offer(voices);
    $("notice").hidden = true;
    state = "idle";
    showAgent(about);
  } catch (error) {
    if (!refused(error)) {
      setState(error.code === "unavailable" ? "loading" : "waiting");
      setTimeout(meetServer, RETRY_MS);
    }
    return;
  }
  // A token may not read this, and the page can do without.
  const stats = token?.startsWith(TOKEN_PREFIX) ? null : await get("v1/stats").catch(() => null);
  $("engine").textContent = stats?.engine ?? "–";
  $("engine").parentElement.hidden = !stats;
  while (agent.available && !agent.ready) {
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    const about = await get("v1/agent").catch(() => agent);
    if (about.ready || !about.available) showAgent(about);
  }
}

function showAgent(about) {
  if (agent.available && !about.available) {
    notify("No conversation.", "A model failed to load; the server's log says why.", MILD);
  }
  agent = about;
  $("modes").hidden = !(agent.available && agent.control);
  $("demo").hidden = !(agent.demo && agent.control);
  $("agent").hidden = !agent.control;
  if (!agent.control) $("text").maxLength = MAX_VISITOR_CHARS;
  $("model").textContent = agent.model?.split("/").at(-1) ?? "";
  $("instructions").defaultValue = agent.instructions ?? "";
  applyMode();
}

/** Whether the server will not have this page, in which case it now says why. */
function refused({ code, message }) {
  const badKey = code === "invalid_api_key" || code === "token_expired";
  if (code === "forbidden_origin") notify("Refused.", message);
  if (badKey) {
    setState("locked");
    if (token && token === linkToken) notify("This link no longer works.", "Ask for a new one.");
    else if (token) notify("Wrong key.", "The server did not accept it.");
  }
  return badKey || code === "forbidden_origin";
}

async function openMicrophone() {
  try {
    return await navigator.mediaDevices.getUserMedia({ audio: { echoCancellation: true } });
  } catch (error) {
    const [title, advice] = MICROPHONE_TROUBLE[error.name] ?? ["Microphone failed.", error.message];
    notify(title, `${advice} Until then you can type and listen.`, MILD);
    return null;
  }
}

async function connect() {
  $("notice").hidden = true;
  setState("connecting");
  audioContext = new AudioContext(); // now, while the click still allows sound
  microphone = await openMicrophone();
  call = new Call({ token, microphone, onEvent: follow });
  configure({ word_events: true, ...settings.values });
  // What is not sent stays as the server, or a back end, has it.
  if (agent.available) configure({ agent: conversing() });
  if (composer.hasChosenVoice) configure({ voice: composer.voice });
  if (composer.language) configure({ language: composer.language });
  if ($("instructions").value !== $("instructions").defaultValue) $("instructions").onchange();
  try {
    await call.connect();
    if (!conversing()) $("text").focus(); // else a phone's keyboard would hide the conversation
  } catch (error) {
    tidyUp("idle");
    if (!refused(error)) notify("Could not connect:", `${error.message}.`);
  }
}

function lineGone(next) {
  gauges.stop();
  transcript.abandon("cancelled");
  setState(next);
}

function tidyUp(next) {
  microphone?.getTracks().forEach((track) => track.stop());
  audioContext.close();
  call = microphone = null;
  lineGone(next);
}

function follow(event) {
  transcript.follow(event);
  gauges.follow(event);
  switch (event.type) {
    case "call.started":
      if (state === "reconnecting") {
        const loss = conversing() ? " The agent does not remember what came before." : "";
        transcript.note(`The connection dropped, and is back.${loss}`);
      }
      gauges.start(call, audioContext, microphone);
      setState("live");
      break;
    case "connection.fallback":
      notify("Using a WebSocket instead of WebRTC:", `${event.message}.`, MILD);
      break;
    case "connection.lost":
      lineGone("reconnecting");
      break;
    case "error":
      notify("The server says:", `${event.message}.`);
      if (REFUSALS.includes(event.code)) transcript.abandon("error", [event.id]);
      break;
    case "call.ended":
      tidyUp(event.reason === "hangup" ? "idle" : "lost");
      if (event.reason !== "hangup") {
        const why = ENDINGS[event.reason] ?? `The server ended the call: ${event.reason}.`;
        const since = event.message ? ` Reconnecting failed: ${event.message}.` : "";
        notify("Connection lost.", why + since);
      }
      break;
  }
  $("interrupt").disabled = !transcript.busy;
}

function sendText(type, text) {
  if (type === "ask") {
    transcript.ask(text);
    call.send({ type, text });
  } else {
    const message = { type, id: `page-${++said}`, text, voice: composer.voice };
    transcript.say(message.id, text, message.voice);
    $("interrupt").disabled = false;
    call.send(message);
  }
}

$("start").onclick = connect;
$("call").onclick = () => (call ? call.hangUp() : connect());
$("modes").onchange = applyMode;
$("instructions").onchange = () => configure({ instructions: $("instructions").value });
$("interrupt").onclick = () => call.send({ type: "interrupt" });
$("key-form").onsubmit = (event) => {
  event.preventDefault();
  token = $("key").value.trim();
  meetServer();
};
addEventListener("keydown", (event) => event.key === "Escape" && $("interrupt").click());
addEventListener("hashchange", () => location.reload());
addEventListener("pagehide", () => call?.hangUp());

meetServer();
