"""Arguments and outputs that are one array: the same, shifted, reversed, transposed or interleaved."""

from fuzz.views import Updates


class AliasedUpdates(Updates):
    most_steps = 3

    def choose_arguments(self, names):
        *rows, columns = self.shape
        self.memory["shared"] = self.small_integers((*(extent + 1 for extent in rows), 2 * columns + 1))
        self.usual = self._window(self.shape)
        self.arguments = {name: self._place(self.small_integers(self.shape)) for name in names}
        if self.rarely(4):
            self.most_steps = 0

    def choose_out(self, result):
        return self._place(result) if result.ndim else None

    def _place(self, values):
        if self.rarely(6):
            return self.add_array(values)
        return self.usual if values.shape == self.shape and self.rarely(2) else self._window(values.shape)

    def _window(self, shape):
        room = self.memory["shared"].shape
        fits = [order for order in (shape, shape[::-1]) if all(a <= b for a, b in zip(order[::-1], room[::-1]))]
        if not fits:
            return None
        order = fits[-1] if self.rarely(4) else fits[0]
        keys, flips = ["0"] * (len(room) - len(order)), []
        for extent, available in zip(order, room[len(keys) :]):
            step = 2 if 2 * extent <= available and self.rarely(4) else 1
            start = min(self.pick((0, 0, 1, 1, 3, 8)), available - step * (extent - 1) - 1)
            keys.append(f"{start}:{start + step * extent}:{step}")
            flips.append("::-1" if self.rarely(6) else ":")
        is_turned = order != shape or (len(shape) == 2 and shape[0] == shape[1] and self.rarely(4))
        return f"shared[{', '.join(keys)}]" + f"[{', '.join(flips)}]" * ("::-1" in flips) + ".T" * is_turned


def check(seed: int):
    AliasedUpdates(seed).check()
