// Wires the page to a call.

import { Composer } from "./composer.js";
import { $, enable, onPress, write } from "./dom.js";
import { edits } from "./edits.js";
import { Gauges } from "./gauges.js";
import { Instructions } from "./instructions.js";
import { Microphone } from "./microphone.js";
import { Notices } from "./notices.js";
import { Call } from "./sayline.js";
import { Server } from "./server.js";
import { Settings } from "./settings.js";
import { TalkButton } from "./talk.js";
import { Transcript } from "./transcript.js";

const MAX_CHARS = { console: 15_000, visitor: 4000 };
// One button both dials and hangs up, so the second half of a double click must miss it.
const DOUBLE_CLICK_MS = 500;
const TYPING_PAUSE_MS = 250;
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
const ENDINGS = {
  lost: "The line went dead.",
  shutdown: "The server has shut down.",
  idle_timeout: "Nothing was said for too long.",
  max_duration: "The call reached the server's time limit.",
  owner_timeout: "The service behind this call is not available.",
  replaced: "This link was used to call from somewhere else.",
};

const linkToken = new URLSearchParams(location.hash.slice(1)).get("token");
const server = new Server(linkToken, showOffer, showFailure);
const notices = new Notices();
const transcript = new Transcript($("transcript"));
const gauges = new Gauges();
const composer = new Composer(sendText);
const instructions = new Instructions(applyChoices);
const settings = new Settings($("settings"), applySettings);
const talk = new TalkButton($("talk"), (pressed) => call?.send({ type: "talk", pressed }));
// "waiting", "locked", "loading" or "ready".
let serverState = "waiting";
// "idle", "connecting", "live", "reconnecting" or "lost".
let callState = "idle";
// A link is taken for a visitor's until the server says otherwise.
let agent = { available: false, control: !linkToken };
let call = null;
let microphone = null;
let audioContext = null;
// The choices that this call has been sent.
let configured = {};
let justPressed = false;
let typingTimer = null;
let said = 0;

// Without `control` the page cannot type to speak, so with no agent it only talks and listens.
const conversing = () => agent.available && ($("converse").checked || !agent.control);
const pushToTalk = () => agent.control && settings.values.push_to_talk;
const configure = (fields) => call?.send({ type: "configure", ...fields });

function shownState() {
  if (call || (callState === "lost" && serverState !== "locked")) return callState;
  if (serverState !== "ready") return serverState;
  return conversing() && !agent.ready ? "loading" : "idle";
}

/** What the page says while the transcript is empty. */
function invitation() {
  if (callState === "reconnecting") return "Reconnecting";
  if (callState !== "live") return "Press, and start talking";
  if (microphone.trouble) return "It cannot hear you";
  return pushToTalk() ? "Hold the button, and talk" : "Go ahead, it is listening";
}

function render() {
  const state = shownState();
  const [status, action] = STATES[state];
  const canDial = ["idle", "lost"].includes(state);
  const canHear = state === "live" && !microphone.trouble;
  Object.assign(document.body.dataset, {
    state,
    view: agent.control ? "console" : "visitor",
    mode: conversing() ? "converse" : agent.control ? "speak" : "listen",
  });
  write($("status"), status);
  write($("call"), action);
  write($("invitation"), invitation());
  $("hint").hidden = Boolean(microphone?.trouble);
  $("start").classList.toggle("listening", canHear && !pushToTalk());
  enable($("start"), canDial && !justPressed);
  enable($("call"), (canDial || action === "Hang up") && !justPressed);
  enable($("say"), state === "live");
  composer.kind = conversing() ? "ask" : "say";
  // A call that has been given a language cannot go back to the default.
  $("language").options[0].disabled = "language" in configured;
  $("key-form").hidden = state !== "locked";
  $("talk").hidden = !pushToTalk();
  talk.enabled = canHear && pushToTalk();
  gauges.microphoneTrouble = microphone?.trouble?.[0];
  renderReply();
}

function renderReply() {
  enable($("interrupt"), transcript.busy);
  gauges.thinking = transcript.awaitsReply;
}

/** Moves the focus to where the user's next turn is taken. */
function focusNextTurn() {
  // A phone's keyboard would hide the conversation.
  const hasKeyboard = matchMedia("(pointer: fine)").matches;
  const { mode } = document.body.dataset;
  if (!$("talk").disabled) $("talk").focus();
  else if (mode === "speak" || (mode === "converse" && hasKeyboard)) $("text").focus();
  else $("conversation").focus();
}

function applySettings() {
  render(); // first, so that a release is sent while the server still takes one
  configure(settings.values);
}

/** Sends what has changed. What is never sent stays as the server, or a back end, has it. */
function applyChoices() {
  const choose = (name, value, usual) => {
    if (!call || value === (configured[name] ?? usual)) return;
    configured[name] = value;
    configure({ [name]: value });
    notices.clear("error");
    if (name === "instructions") notices.clear("instructions");
  };
  if (agent.available) choose("agent", conversing());
  if (agent.control) {
    choose("voice", composer.voice, composer.defaultVoice);
    choose("language", composer.language, "");
    if (agent.available) choose("instructions", instructions.text, instructions.default);
  }
  if (!conversing()) transcript.cancelReply();
  render();
}

function showOffer(offer) {
  const wasLocked = shownState() === "locked";
  if (serverState !== "ready" && !call) {
    callState = "idle";
    notices.clear("access", "connection");
  }
  serverState = "ready";
  if (offer.agent.available) notices.clear("models");
  else if (agent.available && !agent.ready) {
    const why = "A model failed to load; the server's log says why.";
    notices.show("models", "No conversation.", why, MILD);
  }
  agent = offer.agent;
  composer.offer(offer.voices);
  if (agent.control) instructions.offer(agent);
  gauges.engine = offer.engine;
  $("modes").hidden = !agent.available;
  $("demo").hidden = !agent.demo;
  $("text").maxLength = agent.control ? MAX_CHARS.console : MAX_CHARS.visitor;
  applyChoices();
  if (wasLocked) $("call").focus();
}

function showFailure({ code, message }) {
  if (call) return; // a call outlasts its token, and reports its own troubles
  if (code === "invalid_api_key" || code === "token_expired") {
    serverState = "locked";
    notices.clear("connection");
    if (server.token && server.token === linkToken) {
      notices.show("access", "This link no longer works.", "Ask for a new one.");
    } else if (server.token) {
      notices.show("access", "Wrong key.", "The server did not accept it.");
    }
  } else {
    serverState = code === "unavailable" ? "loading" : "waiting";
    if (code === "forbidden_origin") notices.show("access", "Refused.", message);
  }
  render();
}

function showMicrophone() {
  if (microphone?.trouble) {
    const [label, advice] = microphone.trouble;
    const meanwhile = document.body.dataset.mode === "listen" ? "listen" : "type and listen";
    notices.show("microphone", `${label}.`, `${advice} Until then you can ${meanwhile}.`, MILD);
  } else {
    notices.clear("microphone");
  }
  render();
}

function pressCall() {
  justPressed = true;
  setTimeout(() => {
    justPressed = false;
    render();
  }, DOUBLE_CLICK_MS);
  if (call) call.hangUp();
  else connect();
}

/** Nothing is awaited before `call.connect`, since a browser may allow sound only in the click. */
async function connect() {
  notices.clear("connection");
  callState = "connecting";
  audioContext = new AudioContext();
  microphone = new Microphone(showMicrophone);
  call = new Call({ token: server.token, microphone: microphone.open(), onEvent: follow });
  configure({ word_events: true, ...(agent.control && settings.values) });
  applyChoices();
  try {
    await call.connect();
  } catch (error) {
    tidyUp("idle");
    notices.show("connection", "Could not connect:", `${error.message}.`);
  }
}

function lineGone(next) {
  callState = next;
  gauges.stop();
  transcript.abandon();
  notices.clear("error", "instructions", "transport");
  render();
}

function tidyUp(next) {
  microphone.close();
  audioContext.close();
  call = microphone = null;
  configured = {};
  notices.clear("microphone");
  lineGone(next);
  server.read();
}

function begin() {
  if (callState === "reconnecting") {
    const loss = conversing() ? " The agent does not remember what came before." : "";
    transcript.note(`The connection dropped, and is back.${loss}`);
  } else {
    transcript.clear();
  }
  callState = "live";
  gauges.start(call, audioContext, microphone.stream);
  if (agent.control) gauges.pollFigures(call);
  render();
  if ([document.body, $("start"), $("call")].includes(document.activeElement)) focusNextTurn();
  server.read();
}

function end({ reason, message }) {
  tidyUp(reason === "hangup" ? "idle" : "lost");
  if (!transcript.isEmpty) transcript.note("The call has ended.");
  if (reason === "hangup") return;
  const why = ENDINGS[reason] ?? `The server ended the call: ${reason}.`;
  const since = message ? ` Reconnecting failed: ${message}.` : "";
  notices.show("connection", "Connection lost.", why + since);
}

function follow(event) {
  transcript.follow(event);
  gauges.follow(event);
  notices.follow(event);
  switch (event.type) {
    case "call.started":
      begin();
      break;
    case "caller.transcript":
    case "agent.tool_call":
      if (conversing()) transcript.awaitReply();
      break;
    case "connection.fallback":
      if (!agent.control) break;
      notices.show("transport", "Using a WebSocket instead of WebRTC:", `${event.message}.`, MILD);
      break;
    case "connection.lost":
      lineGone("reconnecting");
      break;
    case "call.ended":
      end(event);
      break;
  }
  renderReply();
}

function sendText(type, text) {
  notices.clear("error");
  if (type === "ask") {
    transcript.ask(text);
    call.send({ type, text });
  } else {
    const message = { type, id: `page-${++said}`, text, voice: composer.voice };
    transcript.say(message.id, text, message.voice);
    call.send(message);
  }
  renderReply();
}

function interrupt() {
  call.send({ type: "interrupt" });
  transcript.cancelReply();
  renderReply();
}

onPress($("start"), pressCall);
onPress($("call"), pressCall);
onPress($("interrupt"), () => {
  interrupt();
  focusNextTurn();
});
$("modes").onchange = () => {
  edits.set("speak", $("speak").checked);
  applyChoices();
};
// A description is sent only once it is finished, since the server refuses its first word alone.
for (const id of ["voice", "language", "description", "instructions"]) {
  $(id).onchange = applyChoices;
}
$("instructions").addEventListener("input", () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(applyChoices, TYPING_PAUSE_MS);
});
$("key-form").onsubmit = (event) => {
  event.preventDefault();
  server.token = $("key").value.trim();
  server.read();
};
addEventListener("keydown", ({ key }) => key === "Escape" && transcript.busy && interrupt());
addEventListener("hashchange", () => location.reload());
addEventListener("pagehide", () => call?.hangUp());

$(edits.get("speak") ? "speak" : "converse").checked = true;
render();
server.watch();
