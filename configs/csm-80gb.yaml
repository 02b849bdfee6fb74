# A full fine-tune of CSM-1B at full speed, for a GPU of 80 GB and many hours of speech.
recipe: csm
model: {base: sesame/csm-1b}
train: {tokens_per_step: 16384, tokens_per_batch: 16384}
