"""The mathematics: networks, the sampler, flows, the tokenizer and the checkpoint format."""
