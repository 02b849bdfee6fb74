"""VoxInstruct: speech from a free-form instruction, by an autoregressive stage and a masked one."""
