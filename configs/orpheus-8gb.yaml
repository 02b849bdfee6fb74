# LoRA and new token rows on Qwen3-0.6B, for a GPU of 8 GB. It needs the lora and snac extras.
recipe: orpheus
model: {base: Qwen/Qwen3-0.6B}
lora: {rank: 16}
train: {lr: 3.0e-4, tokens_per_step: 8192, tokens_per_batch: 2048, activation_checkpointing: true}
