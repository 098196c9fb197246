"""The model's weights and cache, and the order in which it calls the kernels."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from examples.chat import kernels
from examples.chat.weights import Checkpoint, matrix

# A prompt goes through the layers this many tokens at a time, which bounds the scratch memory.
CHUNK = 256


def untracked(steps: Sequence, description: str) -> Iterable:
    return steps


class Model:
    """Loads, compiles and packs at once, so that no later call has to. `track` may show the progress of that."""

    def __init__(
        self, folder: Path, weights: str = "float32", context: int = 4096, top_k: int = 40, track: Callable = untracked
    ) -> None:
        checkpoint = Checkpoint(folder)
        config = checkpoint.config
        self.context, self.top_k = context, min(top_k, config["vocab_size"])

        # No later layer averages out the head's errors, so it keeps 8 bits, as it does in llama.cpp.
        outer = "int8" if weights == "int4" else weights
        self.table, self.norm = matrix(checkpoint["model.embed_tokens"], outer), checkpoint.norm("model.norm")
        self.head = self.table if config.get("tie_word_embeddings") else matrix(checkpoint["lm_head"], outer)
        self.layers = [checkpoint.layer(n, weights) for n in track(range(config["num_hidden_layers"]), "Loading")]

        heads = config["num_attention_heads"]
        size = config.get("head_dim") or config["hidden_size"] // heads
        shape = config.get("num_key_value_heads") or heads, context, size
        dtype = np.float32 if weights == "float32" else np.float16
        self.cache = [(np.zeros(shape, dtype), np.zeros(shape, dtype)) for _ in self.layers]
        frequencies = 1 / config["rope_theta"] ** (np.arange(0, size, 2, dtype=np.float32) / size)
        angles = np.outer(np.arange(context, dtype=np.float32), frequencies)
        self.angles = np.cos(angles), np.sin(angles)

        # One token gets code of its own, and one more compile serves every other count. All layers share both.
        self.eps = config["rms_norm_eps"]
        self.one = kernels.transform.options(dynamic=False)
        self.many = kernels.transform.options(dynamic="token")
        self.embed = kernels.embed.options(dynamic="token")
        self.predict = kernels.predict.options(dynamic=False)
        first_calls = [partial(self, [0] * min(context, 16), 0), lambda: next(self.generate([0], 0))]
        for call in track(first_calls, "Compiling"):
            call()

    def states(self, tokens: Sequence[int], position: int) -> Iterator[np.ndarray]:
        """The last layer's rows for the tokens from `position` on, a chunk at a time."""
        for start in range(0, len(tokens), CHUNK):
            x = self.embed(np.array(tokens[start : start + CHUNK]), self.table)
            transform = self.one if len(x) == 1 else self.many
            for layer, (keys, values) in zip(self.layers, self.cache):
                transform(x, layer, keys, values, *self.angles, position + start, eps=self.eps)
            yield x

    def __call__(self, tokens: Sequence[int], position: int) -> np.ndarray:
        """The logits of the token that follows. The cache must hold what came before `position`."""
        *_, x = self.states(tokens, position)
        return self.predict(x[-1:], self.norm, self.head, eps=self.eps)[0]

    def generate(
        self, prompt: Sequence[int], position: int, temperature: float = 0.0, rng: np.random.Generator | None = None
    ) -> Iterator[int]:
        """Tokens without end. A temperature of 0 takes the likeliest."""
        rng = rng or np.random.default_rng()
        while True:
            token = int(kernels.sample(self(prompt, position), float(temperature), rng.gumbel(size=self.top_k)))
            yield token
            prompt, position = [token], position + len(prompt)
