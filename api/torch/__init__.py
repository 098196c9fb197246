"""lanewise for PyTorch: the back end of `torch.compile`, and kernels as PyTorch operators."""

from lanewise.torch.compiler import backend, kernels
from lanewise.torch.custom_op import op

__all__ = ["backend", "kernels", "op"]
