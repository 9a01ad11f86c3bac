// The form of turn-taking settings. Its controls are named as the fields of `configure` are.

const SLIDERS = {
  sensitivity: (value) => `${Math.round(value * 100)}%`,
  end_of_turn_ms: (value) => `${value} ms`,
};

export class Settings {
  #controls;

  /** `onChange` is called once a control has settled, and not all the way along a slider. */
  constructor(form, onChange) {
    this.#controls = form.elements;
    form.oninput = () => this.#show();
    form.onchange = onChange;
    form.onsubmit = (event) => event.preventDefault();
    this.#show();
  }

  get values() {
    const read = (input) => (input.type === "checkbox" ? input.checked : input.valueAsNumber);
    return Object.fromEntries([...this.#controls].map((input) => [input.name, read(input)]));
  }

  #show() {
    for (const [name, format] of Object.entries(SLIDERS)) {
      const slider = this.#controls[name];
      const reading = format(slider.valueAsNumber);
      slider.setAttribute("aria-valuetext", reading);
      slider.labels[0].querySelector("span").textContent = reading;
      // With a button to hold, nothing is detected.
      slider.disabled = this.#controls.push_to_talk.checked;
    }
  }
}
