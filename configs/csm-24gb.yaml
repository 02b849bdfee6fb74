# A full fine-tune of CSM-1B, for a GPU of 24 GB.
recipe: csm
model: {base: sesame/csm-1b}
train: {tokens_per_step: 4096, tokens_per_batch: 2048, activation_checkpointing: true, optimizer_state: bf16}
