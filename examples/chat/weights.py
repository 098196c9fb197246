"""Reads a Llama-style checkpoint, as `transformers` saves one, into constants of the chosen width."""

import json
from pathlib import Path

import ml_dtypes
import numpy as np
from huggingface_hub import snapshot_download
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer

import lanewise as lw
from examples.chat.kernels import Layer, Matrix
from lanewise.primitives import quantize_weights

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FORMATS = {"float32": np.float32, "bfloat16": ml_dtypes.bfloat16, "int8": np.int8, "int4": ml_dtypes.int4}
GROUP = 32
NEEDED = ("hidden_size", "num_attention_heads", "num_hidden_layers", "rms_norm_eps", "vocab_size")
# What the kernels compute. A checkpoint that asks for anything else would load, and give wrong text.
SUPPORTED = {
    "model_type": "llama",
    "hidden_act": "silu",
    "attention_bias": False,
    "mlp_bias": False,
    "rope_scaling": None,
    "rope_type": "default",
    "quantization_config": None,
}


def download(model: str = MODEL) -> Path:
    """The folder of a model on the Hugging Face Hub. A folder stands for itself."""
    if Path(model).is_dir():
        return Path(model)
    return Path(snapshot_download(model, allow_patterns=["config.json", "tokenizer.json", "model*.safetensors"]))


def load_tokenizer(folder: Path) -> Tokenizer:
    return Tokenizer.from_buffer((folder / "tokenizer.json").read_bytes())


def matrix(w: np.ndarray, form: str) -> Matrix:
    if form in ("float32", "bfloat16"):
        return Matrix(lw.constant(w.astype(FORMATS[form], copy=False)))
    q, scales = quantize_weights(w, dtype=FORMATS[form], group_size=GROUP)
    return Matrix(lw.constant(q), lw.constant(scales.astype(np.float16)))


class Checkpoint:
    def __init__(self, folder: Path) -> None:
        self.folder, self.files = folder, {}
        config = json.loads((folder / "config.json").read_text(encoding="utf-8"))
        self.config = {"rope_theta": 10_000, **config, **(config.get("rope_parameters") or {})}
        for name, value in SUPPORTED.items():
            if self.config.get(name, value) != value:
                raise ValueError(f"the model's {name} is {self.config[name]!r}, but only {value!r} is supported")
        if missing := [name for name in NEEDED if name not in config]:
            raise ValueError(f"the model's config.json lacks {', '.join(missing)}")
        for path in folder.glob("model*.safetensors"):
            try:
                self.files |= dict.fromkeys(safe_open(path, "np").keys(), path)
            except SafetensorError as error:
                raise ValueError(f"{path} is damaged: {error}") from None

    def __getitem__(self, name: str) -> np.ndarray:
        if (name := f"{name}.weight") not in self.files:
            raise ValueError(f"no safetensors file in {self.folder} holds {name}")
        # A file that stayed mapped would keep every page that was read in the process's memory.
        with safe_open(self.files[name], "np") as file:
            return file.get_tensor(name)

    def norm(self, name: str) -> np.ndarray:
        return self[name].astype(np.float32)

    def layer(self, number: int, form: str) -> Layer:
        def stacked(*names: str) -> Matrix:
            return matrix(np.concatenate([self[f"model.layers.{number}.{name}_proj"] for name in names]), form)

        return Layer(
            attention_norm=self.norm(f"model.layers.{number}.input_layernorm"),
            qkv=stacked("self_attn.q", "self_attn.k", "self_attn.v"),
            output=stacked("self_attn.o"),
            mlp_norm=self.norm(f"model.layers.{number}.post_attention_layernorm"),
            gate=stacked("mlp.gate"),
            up=stacked("mlp.up"),
            down=stacked("mlp.down"),
        )
