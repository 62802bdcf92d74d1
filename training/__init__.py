"""From a file of sequences to a checkpoint, and its evaluation."""
