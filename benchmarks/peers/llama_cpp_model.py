"""The chat example's checkpoint in llama.cpp, converted once and quantized by llama.cpp itself."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from pathlib import Path

import gguf
import llama_cpp
import numpy as np

from benchmarks.peers.runs import threads
from examples.chat.weights import Checkpoint

__version__ = llama_cpp.__version__

FILE_TYPES = {
    "bfloat16": llama_cpp.LLAMA_FTYPE_MOSTLY_BF16,
    "int8": llama_cpp.LLAMA_FTYPE_MOSTLY_Q8_0,
    "int4": llama_cpp.LLAMA_FTYPE_MOSTLY_Q4_0,
}


def _write_float32(checkpoint: Checkpoint, path: Path) -> None:
    config, writer = checkpoint.config, gguf.GGUFWriter(path, "llama")
    heads, shared = config["num_attention_heads"], config["num_key_value_heads"]
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_vocab_size(config["vocab_size"])
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name in sorted(name.removesuffix(".weight") for name in checkpoint.files):
        w = checkpoint[name].astype(np.float32)
        if count := {"q_proj": heads, "k_proj": shared}.get(name.rpartition(".")[2]):
            w = w.reshape(count, 2, -1, w.shape[1]).swapaxes(1, 2).reshape(w.shape)  # Its rope pairs neighbours.
        writer.add_tensor(f"{names.get_name(name)}.weight", w)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _file(folder: Path, form: str, kept: Path) -> Path:
    path = kept / f"{form}.gguf"
    if not path.exists():
        unfinished = path.with_suffix(".part")
        if form == "float32":
            _write_float32(Checkpoint(folder), unfinished)
        else:
            settings = llama_cpp.llama_model_quantize_default_params()
            settings.ftype, settings.nthread = FILE_TYPES[form], threads()
            source = _file(folder, "float32", kept)
            if llama_cpp.llama_model_quantize(bytes(source), bytes(unfinished), ctypes.byref(settings)):
                raise RuntimeError(f"llama.cpp cannot quantize {source}")
        unfinished.rename(path)
    return path


def model(folder: Path, form: str, context: int, kept: Path, flash: bool) -> Callable[[Sequence[int], int], np.ndarray]:
    """Called as the example's `Model` is. The cache has the same type too. The GGUF files stay in `kept`."""
    llama_cpp.set_verbose(False)
    cache_type = llama_cpp.GGML_TYPE_F32 if form == "float32" else llama_cpp.GGML_TYPE_F16
    llama = llama_cpp.Llama(
        str(_file(folder, form, kept)),
        n_ctx=context,
        n_threads=threads(),
        n_threads_batch=threads(),
        flash_attn=flash,
        type_k=cache_type,
        type_v=cache_type,
        verbose=False,
    )

    def logits(tokens: Sequence[int], position: int) -> np.ndarray:
        llama.n_tokens = position
        llama.eval(tokens)
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llama.ctx, -1), [llama.n_vocab()])

    return logits
