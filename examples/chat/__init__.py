"""A Llama-style language model that runs on lanewise kernels only. Start reading at kernels.py."""

try:
    import huggingface_hub  # noqa: F401
    import safetensors  # noqa: F401
    import tokenizers  # noqa: F401
except ImportError as missing:
    raise ModuleNotFoundError(f"{missing}. Install the extra: python -m pip install '.[chat]'") from None
