// The agent's instructions: the server's own, unless the user has edited them.

import { $ } from "./dom.js";
import { edits } from "./edits.js";

export class Instructions {
  #box = $("instructions");

  /** `onReset` is called when the user has gone back to the server's text. */
  constructor(onReset) {
    this.#box.oninput = () => {
      edits.set("instructions", this.text === this.default ? undefined : this.text);
      this.#show();
    };
    $("reset").onclick = () => {
      edits.set("instructions", undefined);
      this.#show();
      this.#box.focus();
      onReset();
    };
  }

  get text() {
    return this.#box.value;
  }

  get default() {
    return this.#box.defaultValue.replace(/\r\n?/g, "\n"); // as the box does to its value
  }

  offer({ instructions, model }) {
    if (this.#box.defaultValue !== instructions) this.#box.defaultValue = instructions;
    $("model").textContent = model?.split("/").at(-1) ?? "";
    this.#show();
  }

  #show() {
    const text = edits.get("instructions") ?? this.default;
    if (this.text !== text) this.#box.value = text;
    $("edited").hidden = text === this.default;
  }
}
