# All of Qwen3-0.6B at full speed, for a GPU of 80 GB. It needs the snac extra.
recipe: orpheus
model: {base: Qwen/Qwen3-0.6B}
train: {tokens_per_step: 16384, tokens_per_batch: 16384}
