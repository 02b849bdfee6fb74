# All of Qwen3-0.6B, for a GPU of 24 GB. It needs the snac extra.
recipe: orpheus
model: {base: Qwen/Qwen3-0.6B}
train: {tokens_per_step: 8192, tokens_per_batch: 2048}
