// The text box, with the voice, language and tags. It keeps one text to ask, and one to be spoken.

const $ = (id) => document.getElementById(id);
const WORDING = {
  ask: { label: "Your message", hint: "Or type a message", button: "Send", rows: 1 },
  say: { label: "What to say", hint: "Type something to say", button: "Say", rows: 3 },
};
// The languages in which the server reads numbers, dates and amounts aloud.
const LANGUAGES = ["en", "de", "es", "fr", "it", "nl", "pt"];

export class Composer {
  #kind = "say";
  #texts = { ask: "" };

  /** `onText` gets "ask" or "say", and the text. `onChoice` gets a new `voice` or `language`. */
  constructor(onText, onChoice) {
    const submit = (event) => {
      event.preventDefault();
      const text = $("text").value.trim();
      if (!text || $("say").disabled) return;
      if (this.#kind === "ask") $("text").value = "";
      else $("text").select();
      onText(this.#kind, text);
    };
    $("composer").onsubmit = submit;
    $("text").onkeydown = (event) => {
      if (event.key === "Enter" && !event.shiftKey && !event.isComposing) submit(event);
    };
    $("description").oninput = () => ($("voice").disabled = $("description").value.trim() !== "");
    $("description").onchange = $("voice").onchange = () => onChoice({ voice: this.voice });
    $("language").append(...LANGUAGES.map(languageOption));
    $("language").onchange = () => this.language && onChoice({ language: this.language });
  }

  get voice() {
    return $("description").value.trim() || $("voice").value;
  }

  /** Empty for the server's default. */
  get language() {
    return $("language").value;
  }

  get hasChosenVoice() {
    return this.voice !== $("voice").options[0]?.value;
  }

  set kind(kind) {
    const { label, hint, button, rows } = WORDING[kind];
    this.#texts[this.#kind] = $("text").value;
    this.#kind = kind;
    Object.assign($("text"), { value: this.#texts[kind], placeholder: hint, rows });
    $("text").setAttribute("aria-label", label);
    $("say").firstElementChild.textContent = button;
  }

  offer({ voices, described, tags }) {
    $("voice").replaceChildren(...voices.map((name) => new Option(name)));
    $("tags").replaceChildren(...tags.map(tagButton));
    $("description").hidden = !described;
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
    $("text").focus();
  };
  return button;
}
