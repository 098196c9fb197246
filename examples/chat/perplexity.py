"""Print the model's perplexity on a text with each format of weights. Lower is better.

    python -m examples.chat.perplexity [TEXT] [--weights float32 int4]

The default text is the start of Query 31 in Isaac Newton's Opticks (fourth edition, 1730), which is in the public
domain. It is the transcription of Suzanne Lybarger, steve harris, Josephine Paolucci and the Online Distributed
Proofreading Team, without its line breaks and italics.
"""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

import lanewise as lw
from examples.chat import kernels
from examples.chat.model import Model
from examples.chat.weights import FORMATS, MODEL, download, load_tokenizer
from lanewise.primitives import log_softmax

TEXT = Path(__file__).with_name("opticks.txt")
TOKENS = 2048


@lw.kernel
def surprise(x, norm, head, following, *, eps):
    """The negative log-likelihood of the tokens that follow the rows of `x`."""
    return -log_softmax(kernels.predict(x, norm, head, eps=eps))[np.arange(len(x)), following].sum()


def perplexity(model: Model, tokens: Sequence[int]) -> float:
    total, following = 0.0, np.array(tokens[1:])
    for x in model.states(tokens[:-1], 0):
        total += float(surprise(x, model.norm, model.head, following[: len(x)], eps=model.eps))
        following = following[len(x) :]
    return float(np.exp(total / (len(tokens) - 1)))


def main() -> None:
    parser = argparse.ArgumentParser("python -m examples.chat.perplexity", description=__doc__.partition("\n")[0])
    parser.add_argument("text", nargs="?", type=Path, default=TEXT, help=f"a file, whose first {TOKENS} tokens count")
    parser.add_argument("--weights", nargs="+", choices=FORMATS, default=FORMATS, help="default: each")
    parser.add_argument("--model", default=MODEL, help="a name on the Hub, or a folder (default: %(default)s)")
    options = parser.parse_args()
    try:
        text, folder = options.text.read_text(encoding="utf-8"), download(options.model)
        tokens = load_tokenizer(folder).encode(text).ids[: TOKENS + 1]
        if len(tokens) < 2:
            raise ValueError(f"{options.text} must hold at least two tokens")
        for form in options.weights:
            print(f"{form:<9} {perplexity(Model(folder, form, TOKENS), tokens):.2f}", flush=True)
    except (OSError, ValueError) as error:
        sys.exit(f"perplexity: {error}")


if __name__ == "__main__":
    main()
