// The list of utterances, each showing the words that were heard against those that were not.

const MOST_LINES = 200;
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

  constructor(list) {
    this.#list = list;
  }

  /** Whether any utterance has yet to end. */
  get busy() {
    return this.#open.size > 0;
  }

  add(id, text, voice) {
    const item = document.createElement("li");
    // A screen reader is told of each change of state, but does not talk over every word.
    item.innerHTML =
      '<p aria-live="off"><span class="heard"></span><span class="unheard"></span></p>' +
      "<small><b></b><span></span></small>";
    this.#list.append(item);
    if (this.#list.children.length > MOST_LINES) this.#list.firstChild.remove();
    this.#open.set(id, { item, text, heardText: "", facts: [voice] });
    this.#mark(id, "queued");
    this.#caption(id, "");
    this.#list.scrollTop = this.#list.scrollHeight;
  }

  start(id, ttfaMs) {
    this.#mark(id, "speaking", `first audio in ${ttfaMs} ms`);
  }

  word(id, text) {
    this.#caption(id, this.#open.get(id)?.heardText + text);
  }

  pause(id) {
    this.#mark(id, "paused");
  }

  resume(id) {
    this.#mark(id, "speaking");
  }

  end({ id, reason, played_ms, heard_text }) {
    this.#caption(id, heard_text);
    this.#mark(id, reason, `${(played_ms / 1000).toFixed(1)} s played`);
    this.#open.delete(id);
  }

  /** For utterances whose end the server will never send. */
  abandon(state, ids = [...this.#open.keys()]) {
    for (const id of ids) {
      this.#mark(id, state);
      this.#open.delete(id);
    }
  }

  #caption(id, heardText) {
    const line = this.#open.get(id);
    if (!line) return;
    line.heardText = heardText;
    const unheard = line.text.slice(heardText.length).trimStart();
    const heard = line.text.slice(0, line.text.length - unheard.length);
    line.item.querySelector(".heard").textContent = heard;
    line.item.querySelector(".unheard").textContent = unheard;
  }

  #mark(id, state, fact) {
    const line = this.#open.get(id);
    if (!line) return;
    if (fact) line.facts.push(fact);
    line.item.dataset.state = state;
    line.item.querySelector("b").textContent = LABELS[state];
    line.item.querySelector("small span").textContent = ` · ${line.facts.join(" · ")}`;
  }
}
