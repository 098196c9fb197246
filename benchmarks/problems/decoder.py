"""The chat example's model: reading a prompt, and decoding after it. Run as a module, it measures one format's memory.

A long prompt takes seconds and leaves the cache that decoding needs, so the cases of a format share their runs.
"""

from __future__ import annotations

import json
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.first_call import in_new_process, peak_megabytes
from benchmarks.harness import tables, timing
from benchmarks.harness.tables import OURS
from benchmarks.problem import Loader, SelfTimed, WrongAnswer
from examples.chat.model import CHUNK, Model
from examples.chat.perplexity import TEXT
from examples.chat.weights import FORMATS, download, load_tokenizer

Network = Callable[[Sequence[int], int], np.ndarray]

SHORT, LONG, CONTEXT = 256, 2048, 2304
PROMPT_ROUNDS = {SHORT: 3, LONG: 1}
DECODE_ROUNDS, TOKENS_IN_A_ROUND = 7, 4
# Of the logits' spread. Logits of another position are about 1 away.
LARGEST_ERRORS = {"float32": 1e-3, "bfloat16": 0.05, "int8": 0.1, "int4": 0.6}


@cache
def _folder() -> Path:
    return download()


@cache
def _tokens() -> list[int]:
    return load_tokenizer(_folder()).encode(TEXT.read_text(encoding="utf-8")).ids


def _kept() -> Path:
    """The folder of the files that are made from this revision of the model."""
    folder = Path(__file__).parents[2] / "build" / "decoder" / _folder().name
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _expected(length: int) -> np.ndarray:
    """PyTorch's float32 logits after the prompt, and after a round of decoding."""
    path = _kept() / f"logits-{length}-{TOKENS_IN_A_ROUND}.npy"
    if not path.exists():
        from benchmarks.peers import transformers_model

        network = transformers_model.model(_folder(), "float32")
        np.save(path, [_read(network, length), _decode(network, length)])
    return np.load(path)


def _read(network: Network, length: int) -> np.ndarray:
    return network(_tokens()[:length], 0)


def _decode(network: Network, length: int) -> np.ndarray:
    """Every contestant is given the text's own tokens, and none samples."""
    for position in range(length, length + TOKENS_IN_A_ROUND):
        logits = network([_tokens()[position]], position)
    return logits


class Contest:
    """The contestants at one format, and their seconds for a prompt and for a token."""

    def __init__(self, form: str, load: Loader) -> None:
        self.form, self.networks, self.notes = form, {OURS: Model(_folder(), form, CONTEXT)}, {}
        if llama := load("llama.cpp"):
            # Its flash attention reads prompts faster, and decodes after long ones more slowly.
            self.networks["llama.cpp"] = llama.model(_folder(), form, CONTEXT, _kept(), flash=False)
            self.networks["llama.cpp flash"] = llama.model(_folder(), form, CONTEXT, _kept(), flash=True)
        if form in ("float32", "bfloat16") and load("torch"):
            from benchmarks.peers import transformers_model

            self.networks["torch"] = transformers_model.model(_folder(), form)
        self._times: dict[int, list[dict[str, list[float]]]] = {}

    def times(self, length: int) -> list[dict[str, list[float]]]:
        if length not in self._times:
            names = list(self.networks) if length == SHORT else self._hopeful()
            after_prompt, after_decoding = _expected(length)
            prompts = self._race(names, _read, length, PROMPT_ROUNDS[length], after_prompt)
            rounds = self._race(names, _decode, length, DECODE_ROUNDS, after_decoding)
            self._times[length] = [prompts, {name: [t / TOKENS_IN_A_ROUND for t in rounds[name]] for name in names}]
        return self._times[length]

    def _hopeful(self) -> list[str]:
        """A peer that is hopeless at the short prompt is not given the long one."""
        seconds = {name: statistics.median(rounds) for name, rounds in self.times(SHORT)[0].items() if name != OURS}
        return [OURS, *(name for name in seconds if seconds[name] < timing.HOPELESS * min(seconds.values()))]

    def _race(self, names: list[str], run: Callable, length: int, rounds: int, expected: np.ndarray) -> dict[str, list]:
        times: dict[str, list[float]] = {name: [] for name in names}
        for number in range(rounds):
            for name in reversed(names) if number % 2 else names:
                timing.prepare_for(name.split()[0])
                start = time.perf_counter()
                logits = run(self.networks[name], length)
                times[name].append(time.perf_counter() - start)
                if not (logits - expected).std() <= LARGEST_ERRORS[self.form] * expected.std():
                    if name == OURS:
                        raise WrongAnswer(1)
                    self.notes[name] = "wrong"
        return times


_contest = lru_cache(maxsize=1)(Contest)


@dataclass(frozen=True)
class Generation(SelfTimed):
    form: str
    length: int
    decoding: bool

    def row(self, load: Loader, with_facts: bool) -> dict[str, Any]:
        contest = _contest(self.form, load)
        row = tables.row(contest.times(self.length)[self.decoding], contest.notes)
        row["facts"] = {"tokens a second": f"{(1 if self.decoding else self.length) / row['ours']:.0f}"}
        if with_facts and self.length == LONG and self.decoding:
            used = footprint(self.form)
            row["facts"]["cold start"] = f"{used['seconds']:.1f} s"
            if used["peak"]:
                row["facts"]["peak memory"] = f"{used['peak']} MB of {used['allowed']} allowed"
                row["missed"] = "memory" if used["peak"] > used["allowed"] else None
        return row

    def seconds(self, round_number: int) -> float:
        rounds = _contest(self.form, _no_peer).times(self.length)[self.decoding][OURS]
        return rounds[round_number % len(rounds)]


def _no_peer(peer: str) -> None:
    return None


def footprint(form: str) -> dict[str, Any]:
    """Of a new process with an empty disk cache: its seconds to start, and its peak and allowed megabytes."""
    with tempfile.TemporaryDirectory() as folder:
        return in_new_process(__name__, form, cache_folder=folder)


def main(form: str) -> None:
    tokens, start = _tokens(), time.perf_counter()
    model = Model(_folder(), form, CONTEXT)
    seconds = time.perf_counter() - start
    # Once the whole cache is in use, the last chunk of a prompt needs as much memory as any. The rest is time.
    for array in (array for pair in model.cache for array in pair):
        array[...] = 0
    model.embed(np.array(tokens[:LONG]), model.table)
    model(tokens[LONG - CHUNK : LONG], LONG - CHUNK)
    next(model.generate(tokens[LONG : LONG + 1], LONG, temperature=1))

    matrices = {id(m): m for m in (model.table, model.head, *(part for layer in model.layers for part in layer))}
    arrays = [a for m in matrices.values() for a in (m if isinstance(m, tuple) else [m]) if a is not None]
    weights = sum(np.prod(a.shape) * (0.5 if a.dtype == FORMATS["int4"] else a.dtype.itemsize) for a in arrays)
    allowed = 1.3 * (weights + sum(array.nbytes for pair in model.cache for array in pair)) / 1e6 + 300
    print(json.dumps({"seconds": seconds, "peak": peak_megabytes(), "allowed": round(allowed)}))


if __name__ == "__main__":
    main(sys.argv[1])
