"""The chat example's checkpoint in eager PyTorch, as `transformers` runs it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
import transformers


def model(folder: Path, form: str) -> Callable[[Sequence[int], int], np.ndarray]:
    """Called as the example's `Model` is."""
    transformers.logging.disable_progress_bar()
    network = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=getattr(torch, form))
    cache = transformers.DynamicCache()

    @torch.inference_mode()
    def logits(tokens: Sequence[int], position: int) -> np.ndarray:
        nonlocal cache
        if position == 0:
            cache = transformers.DynamicCache()
        elif surplus := cache.get_seq_length() - position:
            cache.crop(-surplus)
        return network(torch.tensor([tokens]), cache=cache, logits_to_keep=1).logits[0, 0].float().numpy()

    return logits
