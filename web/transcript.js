// The conversation: the caller's turns, and utterances with the words that were heard marked.

import { timingBar } from "./timing.js";

const MOST_LINES = 200;
// A reader who has scrolled further up than this is left there.
const FOLLOW_PX = 80;
const LABELS = {
  queued: "Queued",
  speaking: "Speaking",
  paused: "Paused",
  completed: "Heard in full",
  barge_in: "You talked over it",
  cancelled: "Stopped",
  error: "Failed",
};

export class Transcript {
  #list;
  #open = new Map();
  // The caller's words so far, in a turn that has not ended.
  #draft = null;

  constructor(list) {
    this.#list = list;
  }

  /** Whether any utterance has yet to end. */
  get busy() {
    return this.#open.size > 0;
  }

  follow(event) {
    this.#keepInView(() => this.#show(event));
  }

  /** An utterance that this page has asked for. */
  say(id, text, voice) {
    this.#write(id, text).facts.push(voice);
    this.#mark(id, "queued");
    this.#list.scrollTop = this.#list.scrollHeight;
  }

  ask(text) {
    this.#turn(text);
    this.#list.scrollTop = this.#list.scrollHeight;
  }

  /** Something that happened to the call itself. */
  note(text) {
    this.#keepInView(() => (this.#append("note").textContent = text));
  }

  /** For utterances whose end the server will never send. */
  abandon(state, ids = [...this.#open.keys()]) {
    this.#dropDraft();
    for (const id of ids) {
      this.#mark(id, state);
      this.#open.delete(id);
    }
  }

  #show({ type, id, text, ...event }) {
    switch (type) {
      case "caller.started":
        return this.#dropDraft();
      case "caller.partial":
        this.#draft ??= this.#turn(text);
        this.#draft.querySelector("p").textContent = text;
        this.#draft.ariaHidden = "true"; // a screen reader would talk over the caller
        return this.#draft.classList.add("draft");
      case "caller.transcript":
        this.#dropDraft();
        return this.#turn(text);
      case "agent.text":
        return this.#write(id, text);
      case "agent.tool_call":
        return this.note(`The agent called ${event.name} with ${event.arguments}`);
      case "agent.timing":
        return this.#time(id, event);
      case "speech.started":
        this.#write(id, "");
        return this.#mark(id, "speaking", `first audio in ${event.ttfa_ms} ms`);
      case "speech.word":
        return this.#caption(id, this.#open.get(id)?.heardText + text);
      case "speech.paused":
        return this.#mark(id, "paused");
      case "speech.resumed":
        return this.#mark(id, "speaking");
      case "speech.ended":
        this.#caption(id, event.heard_text);
        this.#mark(id, event.reason, `${(event.played_ms / 1000).toFixed(1)} s played`);
        return this.#open.delete(id);
    }
  }

  #keepInView(change) {
    const list = this.#list;
    const atEnd = list.scrollHeight - list.scrollTop - list.clientHeight < FOLLOW_PX;
    change();
    if (atEnd) list.scrollTop = list.scrollHeight;
  }

  #append(kind) {
    const item = document.getElementById(`${kind}-line`).content.firstElementChild.cloneNode(true);
    this.#list.append(item);
    if (this.#list.children.length > MOST_LINES) this.#list.firstChild.remove();
    return item;
  }

  #turn(text) {
    const item = this.#append("caller");
    item.querySelector("p").textContent = text;
    return item;
  }

  #dropDraft() {
    this.#draft?.remove();
    this.#draft = null;
  }

  /** Adds to an utterance's text, and gives it a line if it has none. */
  #write(id, text) {
    if (!this.#open.has(id)) {
      this.#open.set(id, { item: this.#append("voice"), text: "", heardText: "", facts: [] });
      this.#mark(id, "queued");
    }
    const line = this.#open.get(id);
    line.text += text;
    this.#caption(id, line.heardText);
    return line;
  }

  #caption(id, heardText) {
    const line = this.#open.get(id);
    if (!line) return;
    line.heardText = heardText;
    // Of a greeting, or of what a back end says, nothing is known until it is heard.
    if (heardText.length > line.text.length) line.text = heardText;
    const unheard = line.text.slice(heardText.length).trimStart();
    const heard = line.text.slice(0, line.text.length - unheard.length);
    line.item.querySelector(".heard").textContent = heard;
    line.item.querySelector(".unheard").textContent = unheard;
  }

  #time(id, timing) {
    const line = this.#open.get(id);
    if (!line) return;
    line.facts = []; // the bar has its own, truer "first audio"
    this.#mark(id, line.item.dataset.state);
    line.item.append(timingBar(timing, this.#list));
  }

  #mark(id, state, fact) {
    const line = this.#open.get(id);
    if (!line) return;
    if (fact) line.facts.push(fact);
    line.item.dataset.state = state;
    line.item.querySelector("b").textContent = LABELS[state];
    line.item.querySelector("small span").textContent = ["", ...line.facts].join(" · ");
  }
}
