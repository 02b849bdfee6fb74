"""From users' files to training steps: readers, typed records, the Arrow store and the batch plan."""
