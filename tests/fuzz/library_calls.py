"""Random calls of the library, whose groups, dilations and zero points the random programs seldom reach."""

import numpy as np

from benchmarks import references
from benchmarks.arrays import laid_out, random
from fuzz.kernels.cases import TARGETS
from fuzz.kernels.layouts import BLOCK_SIZES, Placed, padding_is_zero
from fuzz.kernels.programs import Choices
from lanewise import Blocked, primitives
from support.guard_pages import SIDES, guarded
from support.primitives import assert_close

FLOATS = ("float32", "float32", "bfloat16", "float16")


class LibraryCall(Choices):
    def __init__(self, chance):
        super().__init__(chance)
        self.options = {"target": self.pick(TARGETS), "threads": self.pick((1, 2, 3)), "dynamic": self.rarely(8)}
        kinds = self._qconv2d, self._qconv2d, self._conv2d, self._pool, self._lrn, self._matmul, self._reduce
        self.kernel, self.arrays, self.keywords, self.expected = self.pick(kinds)()

    def __repr__(self):
        return f"{self.kernel.__name__}({self.arrays}, {self.keywords}), options = {self.options}"

    def check(self):
        result = self.kernel.options(**self.options)(*(array.value for array in self.arrays), **self.keywords)
        assert not isinstance(result, Blocked) or padding_is_zero(result)
        if result.dtype.kind == "i":
            np.testing.assert_array_equal(np.asarray(result), self.expected)
        else:
            assert_close(np.asarray(result), self.expected, looser=4)
        for array in self.arrays:
            array.check_surroundings()

    def _length(self, most):
        return self.number(1, self.pick((min(most, 5), min(most, 20), most)))

    def _pair(self, least, most):
        first = self.number(least, most)
        return first, self.number(least, most) if self.rarely(3) else first

    def _placed(self, values, constant_odds=20):
        return Placed(self, values, (self.pick(("dense", "dense", "permuted")), -1, 1, constant_odds), written=False)

    def _images(self, dtype, channels, least_sides=(1, 1), count=1):
        shape = self.number(1, 2), channels, *(side - 1 + self._length(30) for side in least_sides)
        habit = self.pick(("dense", "permuted", "blocked", "blocked")), channels, self.pick(BLOCK_SIZES), 50
        images = [Placed(self, random(shape, dtype, seed), habit, written=False) for seed in range(count)]
        if self.rarely(3):
            for image in images:
                image.value = guarded(laid_out(image.values, "nhwc"), self.pick(SIDES))
        return images

    def _convolution(self, image_type, weight_type):
        groups = self.pick((1, 1, 2, 3, self.number(4, 35)))
        inputs, outputs = self._length(80 // groups), self._length(80 // groups)
        window, dilation = self._pair(1, self.pick((1, 3, 5))), self._pair(1, self.pick((1, 3)))
        options = {"stride": self._pair(1, 3), "padding": self._pair(0, 2), "dilation": dilation, "groups": groups}
        (x,) = self._images(image_type, groups * inputs, [d * (size - 1) + 1 for d, size in zip(dilation, window)])
        w = random((groups * outputs, inputs, *window), weight_type, seed=1)
        return x, self._placed(w // self.pick((1, 2)) if weight_type == "int8" else w, constant_odds=2), options

    def _qconv2d(self):
        x, w, options = self._convolution(self.pick(("uint8", "int8")), "int8")
        zero_point = self.pick((0, 3, 127))
        expected = references.conv2d(x.values.astype(np.int64) - zero_point, w.values, **options)
        return primitives.qconv2d, (x, w), {**options, "src_zero_point": zero_point, "dtype": np.int32}, expected

    def _conv2d(self):
        dtype = self.pick(FLOATS)
        x, w, options = self._convolution(dtype, dtype)
        return primitives.conv2d, (x, w), options, references.conv2d(x.values, w.values, **options)

    def _pool(self):
        kind, size = self.pick(("max", "avg")), self._pair(1, 5)
        options = {"size": size, "stride": self._pair(1, 4), "padding": self._pair(0, min(size) // 2)}
        (x,) = self._images(self.pick(FLOATS), self._length(70), size)
        return getattr(primitives, f"{kind}_pool2d"), (x,), options, references.pool(x.values, kind, **options)

    def _lrn(self):
        name, within = self.pick(("lrn", "lrn_backward")), self.rarely(4)
        size, beta = self.number(1, 5 if within else 19), self.pick((0.75, 0.6, 1))
        options = {"alpha": 0.5, "k": 1.5, "size": size, "beta": beta, "within": within}
        images = self._images(self.pick(FLOATS), self._length(70), count=1 + (name != "lrn"))
        expected = getattr(references, name)(*(image.values for image in images), **options)
        return getattr(primitives, name), images, options, expected

    def _matmul(self):
        batch, (m, k, n) = [self.number(1, 4)] * self.rarely(3), (self._length(150) for _ in range(3))
        left, right = self.pick((("uint8", "int8"), ("int8", "int8"), ("float32",) * 2, ("bfloat16",) * 2))
        a, b = random((*batch, m, k), left), random((*batch * self.rarely(2), k, n), right, seed=1)
        expected = references.wide(a) @ references.wide(b)
        return primitives.matmul, (self._placed(a), self._placed(b, constant_odds=2)), {}, expected

    def _reduce(self):
        (x,) = self._images(self.pick(FLOATS), self._length(70))
        axes = tuple(axis for axis in range(4) if self.rarely(2)) or (1,)
        options = {"op": self.pick(("sum", "max", "min", "norm_lp_sum")), "axis": axes, "keepdims": self.rarely(2)}
        return primitives.reduce, (x,), options, references.reduce(x.values, **options)
