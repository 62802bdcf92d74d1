"""How good the trained models are: the tables of docs/results.md."""
