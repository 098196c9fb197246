"""Products with narrow constants, in many formats and spellings. All values are small integers, so sums are exact."""

import numpy as np

import lanewise as lw
from fuzz.exact import ExactCase
from fuzz.kernels.schedules import legal_schedule
from support.weights import codes_of

# The type that is stored, how many codes each element has, and the codes of `w`. `k` counts along a row.
_FORMATS = (
    *((dtype, 1, "w") for dtype in ("int4", "int4", "uint4", "int8", "uint8")),
    ("uint8", 2, "(w[:, k // 2] >> (k % 2 * 4).astype(np.uint8)) & 15"),
    ("int8", 2, "((w[:, k // 2] >> k % 2 * 4) & 15) - 8"),
    ("uint8", 2, "np.stack([w >> 4, w & 15], -1).reshape(len(w), -1)[:, : len(k)]"),
    ("uint8", 4, "(w[:, k // 4].astype(np.int32) >> 6 - k % 4 * 2) & 3"),
    ("uint8", 4, "np.stack([w >> s & 3 for s in (0, 2, 4, 6)], -1).reshape(len(w), -1)[:, : len(k)]"),
    ("uint8", 8, "(w[:, k // 8] >> k % 8) & 1"),
    ("int32", 8, "(w[:, k // 8] >> k % 8 * 4) & 15"),
    ("uint8", 2, "(np.arange(16, dtype=np.int8) ** 2 % 19 - 9)[(w[:, k // 2] >> k % 2 * 4) & 15]"),
    ("int8", 1, "w >> 2"),
    ("uint8", 1, "(w >> 1).view(np.int8) - 64"),
)


class Decoding(ExactCase):
    def __init__(self, seed):
        super().__init__(seed)
        rows, channels = self.pick((1, 1, 3, 6, 17, 40)), self.pick((1, 5, 16, 19, 50, 72))
        groups, size = self.pick((1, 1, 2, 3, 5)), self.pick((1, 2, 3, 8, 14, 16, 32, 32, 64))
        dtype, each, codes = self.pick(_FORMATS)
        length, total = groups * size, self.pick(("int32", "int32", "float32"))
        x_type = self.pick(("int8", "uint8")) if total == "int32" else self.pick(("float32", "bfloat16"))
        x = codes_of(self.data, (rows, length), x_type if total == "int32" else "int4").astype(x_type)
        self.arguments = {"x": self.add_array(x)}
        self._add_constant("w", codes_of(self.data, (channels, -(-length // each)), dtype))
        self._add_constant("s", self.data.integers(-2, 3, (channels, groups)).astype(self.pick(("f4", "f2"))))
        self._add_constant("z", codes_of(self.data, (channels, groups), self.pick(("int4", "uint4", "int8"))))
        zero = self.pick(("", " - 3", f" - z.astype(np.{total})[..., None]"))
        self.lines = [
            f"k = np.arange({length})",
            f"q = ({codes}).astype(np.{total}).reshape({channels}, {groups}, {size}){zero}",
            f"a, s = x.astype(np.{total}), s.astype(np.float32)",
        ]
        by_group = f"(a.reshape(-1, 1, {groups}, {size}) * q).sum(-1, dtype=np.{total})"
        inside = f"a @ (q * s.astype(np.{total})[..., None]).reshape({channels}, -1).T"
        outside = f"({by_group}.astype(np.float64) * s).sum(-1)"
        # Adding zero hides the sign of a zero, which a reordered sum may change.
        self.lines.append(f"return {self.pick((inside, outside, outside, f'a @ q.reshape({channels}, -1).T'))} + 0,")

    def _add_constant(self, name, values):
        text = self.add_array(values)
        self.arguments[name] = text if self.rarely(8) else f"constant({text})"

    def operands(self):
        return super().operands(constant=lw.constant)

    def program(self, library):
        program = super().program(library)
        return program if library is lw else lambda *arrays: program(*map(np.asarray, arrays))


def check(seed: int):
    case = Decoding(seed)
    if case.rarely(3):
        kernel = lw.kernel(case.program(lw)).options(**case.options)
        case.options["schedule"] = legal_schedule(case, kernel, case.operands()[1], {})
    case.check()
