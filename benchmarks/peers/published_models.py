"""Five models of `transformers`, with their published weights, as modules from tensors to one tensor."""

from __future__ import annotations

from typing import Any

import torch
import transformers

TOKENS = 128
# The class, the repository, and the field of its output.
MODELS = {
    "minilm": ("AutoModel", "sentence-transformers/all-MiniLM-L6-v2", "last_hidden_state"),
    "gpt2": ("AutoModelForCausalLM", "openai-community/gpt2", "logits"),
    "vit": ("AutoModelForImageClassification", "google/vit-base-patch16-224", "logits"),
    "resnet18": ("AutoModelForImageClassification", "microsoft/resnet-18", "logits"),
    "whisper": ("AutoModel", "openai/whisper-tiny", "last_hidden_state"),
}


class Published(torch.nn.Module):
    """Dropout is off. `settings` change the configuration, as `num_hidden_layers=1` does."""

    def __init__(self, name: str, **settings: Any) -> None:
        super().__init__()
        kind, repository, self.field = MODELS[name]
        transformers.logging.set_verbosity_error()
        transformers.logging.disable_progress_bar()
        model = getattr(transformers, kind).from_pretrained(repository, dtype=torch.float32, **settings)
        model.config.use_cache = False
        self.name, self.model = name, model.encoder if name == "whisper" else model
        self.eval()

    def forward(self, x: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        return getattr(self.model(x) if mask is None else self.model(x, attention_mask=mask), self.field)

    def inputs(self, batch: int, seed: int = 0) -> tuple[torch.Tensor, ...]:
        generator = torch.Generator().manual_seed(seed)
        if self.name not in ("minilm", "gpt2"):
            shape = (80, 3000) if self.name == "whisper" else (3, 224, 224)
            return (torch.randn(batch, *shape, generator=generator),)
        tokens = torch.randint(1000, 30000, (batch, TOKENS), generator=generator)
        # GPT-2's rows are full. With no mask it would look for packed sequences, which ONNX's exporter cannot follow.
        lengths = TOKENS - (5 if self.name == "minilm" else 0) * torch.arange(batch)
        return tokens, (torch.arange(TOKENS) < lengths[:, None]).long()

    def loss(self, tokens: torch.Tensor, mask: torch.Tensor | None = None) -> torch.Tensor:
        """GPT-2 predicts each next token. MiniLM picks a class, the first token's, by its mean state."""
        y = self(tokens, mask)
        if self.name == "gpt2":
            following = torch.nn.functional.pad(tokens[:, 1:], (0, 1), value=-100)  # That label is ignored.
            return torch.nn.functional.cross_entropy(y.flatten(0, 1), following.flatten())
        return torch.nn.functional.cross_entropy(y.mean(1), tokens[:, 0] % y.shape[-1])
