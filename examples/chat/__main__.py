"""Chat with SmolLM2, running on lanewise kernels only.

    python -m pip install '.[chat]'
    python -m examples.chat [PROMPT] [--weights float32|bfloat16|int8|int4]

The published weights (270 MB) come from the Hugging Face Hub on the first run.
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import numpy as np
from rich.console import Console
from rich.progress import track
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import lanewise as lw
from examples.chat.model import Model
from examples.chat.weights import FORMATS, MODEL, download, load_tokenizer

SYSTEM = "You are a helpful AI assistant named SmolLM, trained by Hugging Face"
START, END = "<|im_start|>", "<|im_end|>"

notes = Console(stderr=True, style="dim", highlight=False, soft_wrap=True)


class Conversation:
    """Turns in the ChatML format. The model's cache keeps the earlier ones, so each token is read once."""

    def __init__(self, model: Model, tokenizer: Tokenizer, temperature: float = 0.0, seed: int | None = None) -> None:
        self.tokenizer, self.end = tokenizer, tokenizer.token_to_id(END)
        if self.end is None:
            raise ValueError(f"the model's tokenizer has no {END}, so it cannot chat in the ChatML format")
        self.generate = partial(model.generate, temperature=temperature, rng=np.random.default_rng(seed))
        self.tokens, self.cached = self.encode(f"{START}system\n{SYSTEM}{END}"), 0

    def encode(self, text: str) -> list[int]:
        return self.tokenizer.encode(text, add_special_tokens=False).ids

    def reply(self, message: str) -> Iterator[int]:
        was_cut_short = self.tokens[-1] != self.end
        self.tokens += self.encode(f"{END * was_cut_short}\n{START}user\n{message}{END}\n{START}assistant\n")
        for token in self.generate(self.tokens[self.cached :], self.cached):
            self.cached = len(self.tokens)
            self.tokens.append(token)
            yield token
            if token == self.end:
                return


def answer(conversation: Conversation, message: str, max_tokens: int) -> None:
    """Prints the reply as it comes, and then the rates. Ctrl-C cuts it short."""
    text, cached, times = DecodeStream(skip_special_tokens=True), conversation.cached, [time.perf_counter()]
    try:
        with suppress(KeyboardInterrupt):
            for token in islice(conversation.reply(message), max_tokens):
                times.append(time.perf_counter())
                print(text.step(conversation.tokenizer, token) or "", end="", flush=True)
    finally:
        print(flush=True)
    if written := len(times) - 1:
        read = len(conversation.tokens) - cached - written
        rate = f" at {(written - 1) / (times[-1] - times[1]):.1f} a second" if written > 1 else ""
        notes.print(f"Read {read} tokens at {read / (times[1] - times[0]):.0f} a second, and wrote {written}{rate}.")


def typed() -> Iterator[str]:
    with suppress(EOFError, KeyboardInterrupt):
        while True:
            yield input("> " if sys.stdin.isatty() else "")


def at_least(least: float, kind: type = int) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not least <= kind(text) < np.inf:
            raise argparse.ArgumentTypeError(f"must be finite and at least {least}")
        return kind(text)

    return number


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m examples.chat", description=__doc__.partition("\n")[0])
    parser.add_argument("prompt", nargs="?", help="answer this and exit (default: answer each line of input)")
    parser.add_argument("--weights", choices=FORMATS, default="int8", help="default: %(default)s")
    parser.add_argument("--model", default=MODEL, help="a name on the Hub, or a folder (default: %(default)s)")
    parser.add_argument("--context", type=at_least(1), default=4096, help="tokens in the cache (default: %(default)s)")
    parser.add_argument("--max-tokens", type=at_least(1), default=512, help="in one reply (default: %(default)s)")
    parser.add_argument("--temperature", type=at_least(0, float), default=0.5, help="0 is greedy (default: 0.5)")
    parser.add_argument("--top-k", type=at_least(1), default=40, help="tokens to draw from (default: %(default)s)")
    parser.add_argument("--seed", type=at_least(0), help="makes the draws repeat")
    return parser.parse_args()


def main() -> None:
    options = parse()
    try:
        folder, start = download(options.model), time.perf_counter()
        tokenizer = load_tokenizer(folder)
        model = Model(folder, options.weights, options.context, options.top_k, partial(track, console=notes))
        conversation = Conversation(model, tokenizer, options.temperature, options.seed)
    except (OSError, ValueError, MemoryError) as error:
        sys.exit(f"chat: {error}")
    notes.print(f"Ready in {time.perf_counter() - start:.1f} s, with {lw.cache_info().compiles} compiles.")
    try:
        for message in filter(str.strip, typed()) if options.prompt is None else [options.prompt]:
            answer(conversation, message, options.max_tokens)
    except lw.Error as error:
        sys.exit(f"chat: {error}. A larger --context holds more.")


if __name__ == "__main__":
    main()
