// An audio worklet that hands the microphone's samples to the page, untouched.

const BLOCK_SAMPLES = 2048;

registerProcessor("capture", class extends AudioWorkletProcessor {
  block = new Float32Array(BLOCK_SAMPLES);
  size = 0;

  process([[samples]]) {
    for (const sample of samples ?? []) {
      this.block[this.size++] = sample;
      if (this.size < BLOCK_SAMPLES) continue;
      this.port.postMessage(this.block);
      this.size = 0;
    }
    return true;
  }
});
