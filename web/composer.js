// The text box, with the voice, language and tags. It keeps one text to ask, and one to be spoken.

import { $, isEnabled } from "./dom.js";
import { edits, keep } from "./edits.js";

const WORDING = {
  ask: { label: "Your message", hint: "Or type a message", button: "Send", rows: 1 },
  say: { label: "What to say", hint: "Type something to say", button: "Say", rows: 3 },
};
// The languages in which the server reads numbers, dates and amounts aloud.
const LANGUAGES = ["en", "de", "es", "fr", "it", "nl", "pt"];

export class Composer {
  #kind = null;
  #offered = null;

  /** `onText` gets "ask" or "say", and the text. */
  constructor(onText) {
    const submit = (event) => {
      event.preventDefault();
      const text = $("text").value.trim();
      if (!text || !isEnabled($("say"))) return;
      if (this.#kind === "ask") $("text").value = "";
      else $("text").select();
      this.#keepText();
      onText(this.#kind, text);
    };
    $("composer").onsubmit = submit;
    $("text").onkeydown = (event) => {
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing) submit(event);
    };
    $("text").oninput = () => this.#keepText();
    $("voice").oninput = ({ target: { value } }) => {
      edits.set("voice", value === this.defaultVoice ? undefined : value);
    };
    $("description").oninput = () => this.#showVoice();
    $("language").append(...LANGUAGES.map(languageOption));
    keep($("description"));
    keep($("language"));
  }

  get voice() {
    return this.#description || $("voice").value;
  }

  get defaultVoice() {
    return $("voice").options[0]?.value ?? "";
  }

  /** Empty for the server's default. */
  get language() {
    return $("language").value;
  }

  set kind(kind) {
    if (kind === this.#kind) return;
    this.#kind = kind;
    const { label, hint, button, rows } = WORDING[kind];
    const value = edits.get(kind) ?? (kind === "say" ? $("text").defaultValue : "");
    Object.assign($("text"), { value, placeholder: hint, rows });
    $("text").setAttribute("aria-label", label);
    $("say").firstElementChild.textContent = button;
  }

  /** A voice that the user has chosen stays chosen, if the server still has it. */
  offer({ voices, described, tags }) {
    const offered = JSON.stringify([voices, described, tags]);
    if (offered === this.#offered) return; // or an open list would close
    this.#offered = offered;
    const option = (name) => new Option(name, name, false, name === edits.get("voice"));
    $("voice").replaceChildren(...voices.map(option));
    $("tags").replaceChildren(...tags.map(tagButton));
    $("description").hidden = !described;
    this.#showVoice();
  }

  get #description() {
    return $("description").hidden ? "" : $("description").value.trim();
  }

  #showVoice() {
    $("voice").disabled = this.#description !== "";
  }

  #keepText() {
    edits.set(this.#kind, $("text").value);
  }
}

function languageOption(code) {
  return new Option(new Intl.DisplayNames("en", { type: "language" }).of(code), code);
}

function tagButton(tag) {
  const button = document.createElement("button");
  button.type = "button";
  button.textContent = tag;
  button.onclick = () => {
    const { selectionEnd: at, value } = $("text");
    const gap = /\S$/.test(value.slice(0, at)) ? " " : "";
    $("text").setRangeText(`${gap}${tag} `, at, at, "end");
    $("text").dispatchEvent(new Event("input"));
    $("text").focus();
  };
  return button;
}
