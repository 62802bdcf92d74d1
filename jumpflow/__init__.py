"""Train on a file of sequences; serve samples and exact likelihoods over HTTP."""
