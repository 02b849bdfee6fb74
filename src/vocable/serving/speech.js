// Hearing speech as it arrives, and saving it. The server's page and the studio share this.
"use strict";

const HEADER_BYTES = 44;
/** Sound starts this long after the first samples come. A take that is whole by then goes to its own player. */
const LEAD_SECONDS = 0.25;

const $ = id => document.getElementById(id);

/** A failure, in words for the person at the page. `field` is the one that they should change. */
class Fault extends Error {
  constructor(message, field) {
    super(message);
    this.field = field;
  }
}

/** A 16-bit mono WAV that is still arriving. */
class Recording {
  bytes = new Uint8Array(1 << 16);
  size = 0;

  add(piece) {
    if (this.size + piece.length > this.bytes.length) {
      const larger = new Uint8Array(2 * (this.size + piece.length));
      larger.set(this.bytes);
      this.bytes = larger;
    }
    this.bytes.set(piece, this.size);
    this.size += piece.length;
  }

  get samples() { return new Int16Array(this.bytes.buffer, HEADER_BYTES, Math.max(this.size - HEADER_BYTES, 0) >> 1); }
  get rate() { return new DataView(this.bytes.buffer).getUint32(24, true); }

  /** A stream cannot state its length, so that is filled in here. */
  file() {
    const header = new DataView(this.bytes.buffer), length = this.samples.byteLength;
    header.setUint32(4, HEADER_BYTES - 8 + length, true);
    header.setUint32(40, length, true);
    return new Blob([this.bytes.subarray(0, HEADER_BYTES + length)], {type: "audio/wav"});
  }
}

/** Plays a recording while it grows. An <audio> element cannot, as the request is a POST with a key. */
class LivePlayer {
  context = null;
  played = 0;
  nextSample = 0;
  sources = 0;
  closed = false;

  constructor(recording) { this.recording = recording; }

  update() {
    if (this.context) this.schedule();
    else if (this.recording.samples.length) this.timer ??= setTimeout(() => this.schedule(), 1000 * LEAD_SECONDS);
  }

  schedule() {
    const {rate} = this.recording, fresh = this.recording.samples.subarray(this.played);
    if (this.closed || !fresh.length) return;
    // At the recording's own rate, pieces join without a click.
    const context = this.context ??= new AudioContext({sampleRate: rate});
    const buffer = new AudioBuffer({length: fresh.length, sampleRate: rate});
    buffer.copyToChannel(Float32Array.from(fresh, sample => sample / 32768), 0);
    if (this.nextSample < (context.currentTime + 0.02) * rate) {
      this.nextSample = Math.ceil((context.currentTime + (this.played ? LEAD_SECONDS : 0.05)) * rate);
    }
    const source = new AudioBufferSourceNode(context, {buffer});
    source.onended = () => { if (!--this.sources) this.onDrained?.(); };
    source.connect(context.destination);
    source.start(this.nextSample / rate);
    this.sources += 1;
    this.played += fresh.length;
    this.nextSample += fresh.length;
  }

  /** The place in the recording that is heard now, in seconds. */
  get position() {
    const {rate} = this.recording, ahead = this.nextSample / rate - this.context.currentTime;
    return Math.max(this.played / rate - Math.max(ahead, 0), 0);
  }

  close() {
    if (!this.closed) this.context?.close();
    this.closed = true;
  }
}

/** Reads a response into `recording`. Returns whether it came whole. */
async function receive(response, recording, player) {
  const reader = response.body.getReader();
  for (;;) {
    const piece = await reader.read().catch(() => null);
    if (!piece || piece.done) return Boolean(piece);
    recording.add(piece.value);
    player.update();
  }
}

/** A long part loses its middle, as its end may be the step. */
function fileName(parts) {
  const safe = part => {
    const letters = [...String(part).replace(/[^\p{L}\p{M}\p{N}_-]+/gu, "_")];
    return (letters.length > 45 ? [...letters.slice(0, 20), "_", ...letters.slice(-24)] : letters).join("");
  };
  return `${parts.filter(Boolean).map(safe).join("-")}.wav`;
}
