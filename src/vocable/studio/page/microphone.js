// Uncompressed recording, with the browser's own processing off.

/** People speak as they press a button, so a take has this much from before its start and after its end. */
const MARGIN_SECONDS = 0.3;
const REASONS = {
  NotAllowedError: "The browser is not allowed to use the microphone. Allow it with the icon beside the address, "
    + "and in your computer’s privacy settings, then try again.",
  NotFoundError: "No microphone was found. Plug one in, then try again.",
};
const UNUSABLE = "The microphone cannot be used. Close other programs that use it, or choose another, then try again.";

function wavFile(blocks, rate) {
  const samples = new Int16Array(blocks.reduce((size, block) => size + block.length, 0));
  let place = 0;
  for (const block of blocks) {
    for (const sample of block) samples[place++] = Math.max(-32768, Math.min(32767, Math.round(sample * 32768)));
  }
  const size = samples.byteLength, mono = 1 << 16, integers = 1, sixteenBits = 16 << 16;
  const format = new Uint32Array([16, integers | mono, rate, 2 * rate, 2 | sixteenBits]);
  const parts = ["RIFF", new Uint32Array([HEADER_BYTES - 8 + size]), "WAVEfmt ", format, "data", new Uint32Array([size])];
  return new Blob([...parts, samples], {type: "audio/wav"});
}

export class Microphone {
  blocks = [];
  isRecording = false;

  /** `onLevel` is given the level from 0 to 1, and `onEnded` is called if the microphone is unplugged. */
  static async open(deviceId, onLevel, onEnded) {
    const audio = {echoCancellation: false, noiseSuppression: false, autoGainControl: false};
    if (deviceId) audio.deviceId = {exact: deviceId};
    // Long buffers, so that no sound is dropped while the machine is busy, as with training.
    const context = new AudioContext({latencyHint: "playback"});
    await context.audioWorklet.addModule("capture.js");
    const stream = await navigator.mediaDevices.getUserMedia({audio}).catch(error => {
      context.close();
      throw new Fault(`${REASONS[error.name] ?? UNUSABLE} Or bring recordings that you made elsewhere.`);
    });
    return new Microphone(stream, context, onLevel, onEnded);
  }

  constructor(stream, context, onLevel, onEnded) {
    this.context = context;
    [this.track] = stream.getAudioTracks();
    this.track.onended = onEnded;
    this.source = context.createMediaStreamSource(stream);
    this.node = new AudioWorkletNode(context, "capture", {numberOfOutputs: 0, channelCount: 1, channelCountMode: "explicit"});
    this.node.port.onmessage = ({data}) => {
      this.blocks.push(data);
      while (!this.isRecording && this.seconds > MARGIN_SECONDS) this.blocks.shift();
      const peak = data.reduce((most, sample) => Math.max(most, Math.abs(sample)), 1e-3);
      onLevel(1 + Math.log10(peak) / 3);
    };
    this.source.connect(this.node);
  }

  get seconds() { return this.blocks.length * (this.blocks[0]?.length ?? 0) / this.context.sampleRate; }
  get deviceId() { return this.track.getSettings().deviceId; }

  start() { this.isRecording = true; }

  /** Returns the take as a WAV file. */
  async stop() {
    await new Promise(resolve => setTimeout(resolve, 1000 * MARGIN_SECONDS));
    this.isRecording = false;
    return wavFile(this.blocks.splice(0), this.context.sampleRate);
  }

  close() {
    this.node.port.onmessage = null;
    this.track.stop();
    this.context.close();
  }
}
