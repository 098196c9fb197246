"""Every cost, size and threshold that weighs the speed of CPU code, and the cores that differ from the defaults.

A cycle here is a rough unit of a core's throughput, which only ranks choices. A slot is the issue slot of one
vector FMA. Each field says how it was found:

- measured: by timing the effect alone, on the core named;
- tuned: adjusted until the compiler chose well on the benchmarks;
- vendor: from the processor's published figures;
- estimate: reasoned from the instructions or the caches, with no timing on record.
"""

from lanewise.ir.machine_model.cores import MODELS, MachineModel
from lanewise.ir.machine_model.hardware import LINE, PAGE

__all__ = ["LINE", "MODELS", "PAGE", "MachineModel"]
