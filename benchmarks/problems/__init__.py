"""Functions that build a `Problem` of any shape: the data, our calls, the right answer and the peers."""
