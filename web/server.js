// What the server offers: its voices, agent and engine. A restart can change any of them.

import { request } from "./sayline.js";

const WATCH_EVERY_MS = 1000;
const TOKEN_PREFIX = "sl_";
// Asking again will not change these answers.
const DENIALS = ["invalid_api_key", "token_expired", "forbidden_origin"];

export class Server {
  #onOffer;
  #onFailure;
  #latestRead = 0;
  #isSettled = false;

  /** `onOffer` gets `{voices, agent, engine}`, and `onFailure` the error of a request. */
  constructor(token, onOffer, onFailure) {
    this.token = token;
    this.#onOffer = onOffer;
    this.#onFailure = onFailure;
  }

  /** Polls only `/health`, which stays out of the server's log, and reads when that changes. */
  async watch() {
    // A restart goes unseen while the tab is hidden, or if it is quick.
    addEventListener("focus", () => this.read());
    document.addEventListener("visibilitychange", () => document.hidden || this.read());
    let health = await checkHealth();
    await this.read();
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, WATCH_EVERY_MS));
      if (document.hidden) continue;
      const before = health;
      health = await checkHealth();
      if (health !== before || !this.#isSettled) await this.read();
    }
  }

  async read() {
    const thisRead = ++this.#latestRead;
    const { offer, error } = await this.#fetchOffer().then(
      (offer) => ({ offer }),
      (error) => ({ error }),
    );
    if (thisRead !== this.#latestRead) return;
    if (error) {
      this.#isSettled = DENIALS.includes(error.code);
      this.#onFailure(error);
    } else {
      this.#isSettled = offer.agent.ready || !offer.agent.available;
      this.#onOffer(offer);
    }
  }

  async #fetchOffer() {
    const { token } = this;
    const get = (path) => request(path, { token });
    const [voices, agent] = await Promise.all([get("v1/voices"), get("v1/agent")]);
    // A token may not read this, and the page can do without.
    const stats = token?.startsWith(TOKEN_PREFIX) ? null : await get("v1/stats").catch(() => null);
    return { voices, agent, engine: stats?.engine };
  }
}

function checkHealth() {
  return request("health").then(
    () => "ok",
    (error) => error.message,
  );
}
