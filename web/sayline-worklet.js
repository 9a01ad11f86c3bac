// The audio thread's half of a call over a WebSocket: 16-bit mono PCM both ways.

const PACKET = sampleRate / 50;
// The server sends a second ahead at most. More piles up only while the browser forbids sound.
const MOST_QUEUED = 500;
// When the audio stops, the last sample dies away over a few milliseconds instead of clicking.
const DECAY = Math.exp(-1 / (0.002 * sampleRate));

class SocketAudio extends AudioWorkletProcessor {
  // Packets to play, and between them the ids of marks.
  #queue = [];
  #played = 0;
  #level = 0;
  #packet = new Int16Array(PACKET);
  #captured = 0;
  #isClosed = false;

  constructor() {
    super();
    this.port.onmessage = ({ data }) => {
      this.#isClosed ||= data.type === "close";
      if (data.type === "audio.clear" || this.#queue.length >= MOST_QUEUED) {
        this.#queue = [];
        this.#played = 0;
      }
      if (data.type === "audio.mark") this.#queue.push(data.id);
      else if (data.byteLength) this.#queue.push(new Int16Array(data));
    };
  }

  process([[microphone]], [[speaker]]) {
    if (this.#isClosed) return false;
    for (let index = 0; index < speaker.length; index++) {
      this.#capture(microphone?.[index] ?? 0);
      speaker[index] = this.#level = this.#play() ?? this.#level * DECAY;
    }
    return true;
  }

  #capture(sample) {
    this.#packet[this.#captured++] = Math.max(-1, Math.min(1, sample)) * 32767;
    if (this.#captured < PACKET) return;
    this.port.postMessage(this.#packet.buffer);
    this.#captured = 0;
  }

  #play() {
    while (typeof this.#queue[0] === "number") {
      this.port.postMessage({ type: "audio.played", id: this.#queue.shift() });
    }
    const packet = this.#queue[0];
    if (!packet) return null;
    const sample = packet[this.#played++] / 32768;
    if (this.#played === packet.length) {
      this.#queue.shift();
      this.#played = 0;
    }
    return sample;
  }
}

registerProcessor("sayline", SocketAudio);
