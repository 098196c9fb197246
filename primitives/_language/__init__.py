"""The layers of language models and other models of sequences."""
