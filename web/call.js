// Talks to a Sayline server. Knows nothing of the page.

const REQUEST_TIMEOUT_MS = 10_000;
const CONNECT_TIMEOUT_MS = 15_000;
// A browser reports "disconnected" after a few seconds of silence, and sometimes recovers.
const RECOVERY_MS = 3_000;
const OUTSIDE_CANDIDATE = /^a=candidate:(\S+ ){4}(?!127\.|::1 )/m;

export class Server {
  key = "";

  /** Resolves to the reply's JSON. A refusal throws an error with the server's `code`. */
  async request(path, { method = "GET", body, keepalive } = {}) {
    const headers = {};
    if (this.key) headers.Authorization = `Bearer ${this.key}`;
    if (body) headers["Content-Type"] = "application/json";
    const response = await fetch(path, {
      method,
      headers,
      keepalive,
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    const reply = await response.json();
    if (response.ok) return reply;
    throw Object.assign(new Error(reply.error.message), { code: reply.error.code });
  }
}

/**
 * One call. `onEvent` gets the server's events, and ends with exactly one `call.ended`;
 * its reason is "lost" if the line went dead without a word.
 */
export class Call {
  #server;
  #onEvent;
  #peer = new RTCPeerConnection({ bundlePolicy: "max-bundle" });
  #channel = this.#peer.createDataChannel("events");
  #path = null;
  #recovery = null;
  #ended = false;

  constructor(server, onEvent) {
    this.#server = server;
    this.#onEvent = onEvent;
  }

  /** `microphone` is a MediaStream, or null to listen only. Resolves to the voice's stream. */
  async connect(microphone) {
    const peer = this.#peer;
    const track = microphone?.getAudioTracks()[0];
    const audio = peer.addTransceiver(track ?? "audio", {
      direction: track ? "sendrecv" : "recvonly",
    });
    this.#channel.onmessage = ({ data }) => this.#receive(JSON.parse(data));
    try {
      // No need to wait for candidates: the server learns our address from our own checks.
      const offer = await peer.createOffer();
      await peer.setLocalDescription(offer);
      const answer = await this.#server.request("v1/calls", { method: "POST", body: offer });
      this.#path = `v1/calls/${answer.id}`;
      await peer.setRemoteDescription(answer);
      await this.#opened();
    } catch (error) {
      this.#close();
      throw error;
    }
    this.#channel.onclose = () => this.#end("lost");
    peer.onconnectionstatechange = () => this.#watch();
    return new MediaStream([audio.receiver.track]);
  }

  send(message) {
    if (this.#channel.readyState === "open") this.#channel.send(JSON.stringify(message));
  }

  figures() {
    return this.#server.request(this.#path);
  }

  hangUp() {
    this.#end("hangup");
  }

  #opened() {
    return new Promise((resolve, reject) => {
      const onLoopback = !OUTSIDE_CANDIDATE.test(this.#peer.remoteDescription.sdp);
      const why = onLoopback
        ? "the server takes audio on loopback only, which Firefox and other machines cannot reach; " +
          "start it with --rtc-host 0.0.0.0"
        : "no audio path to the server; UDP may be blocked";
      const fail = () => reject(new Error(why));
      setTimeout(fail, CONNECT_TIMEOUT_MS);
      this.#channel.onopen = resolve;
      this.#channel.onclose = fail;
    });
  }

  #receive(event) {
    if (event.type !== "call.ended") return this.#onEvent(event);
    this.#path = null;
    this.#end(event.reason);
  }

  #watch() {
    clearTimeout(this.#recovery);
    const state = this.#peer.connectionState;
    if (state === "failed") this.#end("lost");
    if (state === "disconnected") this.#recovery = setTimeout(() => this.#end("lost"), RECOVERY_MS);
  }

  #end(reason) {
    if (this.#ended) return;
    this.#close();
    this.#onEvent({ type: "call.ended", reason });
  }

  #close() {
    this.#ended = true;
    clearTimeout(this.#recovery);
    const close = () => this.#peer.close();
    if (!this.#path) return close();
    // Say so first, so that the server sees a hang-up and not a dropped line.
    this.#channel.onmessage = null;
    this.#server.request(this.#path, { method: "DELETE", keepalive: true }).then(close, close);
  }
}
