"""The short form of a kernel's arguments: `f32[1,96,55,55]:nhwc`, `0.5`, `size=7`, `{w:f32[3,3],b:[f32[3],none]}`."""

from __future__ import annotations

import ast
import copy
import itertools
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NoReturn

import numpy as np

import lanewise as lw
from lanewise.cli.terminal import did_you_mean
from lanewise.dsl import limits
from lanewise.dsl.dtypes import DTYPES
from lanewise.ir.arrays import ITEMSIZE, ArrayType
from lanewise.ir.errors import Error, InvalidValue
from lanewise.runtime.arrays import memory
from lanewise.runtime.arrays.blocked import Layout

TYPES = {
    **{name[0] + parts[1]: name for name in ITEMSIZE if (parts := re.fullmatch(r"(?:u?int|float)(\d+)", name))},
    "bf16": "bfloat16",
    "f8e4m3": "float8_e4m3fn",
    "f8e5m2": "float8_e5m2",
    "bool": "bool",
}
_BRACKETS = {"(": tuple, "[": list, "{": dict}
_CLOSING = dict(zip("([{", ")]}"))
_KEY = re.compile(r"""\s*(?:(?P<number>-?[0-9]{1,18})|(?P<word>[\w.]+)|(["'])(?P<quoted>.*?)\3)\s*:""")
_FILE = re.compile(r"(.+\.npy)(:\w+)*", re.IGNORECASE)
_ALPHABETS = "ncdhw", "goidhw", "abcdefghijkl"
_WORDS = {"true": True, "false": False, "none": None, "inf": np.inf, "-inf": -np.inf, "nan": np.nan}


def parse_arguments(words: Sequence[str], real: bool) -> tuple[list[Any], dict[str, Any]]:
    """Arrays are random if `real`, and otherwise stand-ins that take no memory."""
    args: list[Any] = []
    kwargs: dict[str, Any] = {}
    generator = np.random.default_rng(0) if real else None
    for number, word in enumerate(words, 1):
        named = re.match(r"([^\W\d]\w*)=", word)
        reader = _Word(word, number, named.end() if named else 0, generator)
        if not named:
            args.append(reader.value())
        elif named[1] == "out" and "out" in kwargs:  # One for each result.
            earlier = kwargs["out"] if isinstance(kwargs["out"], tuple) else (kwargs["out"],)
            kwargs["out"] = (*earlier, reader.value())
        elif named[1] in kwargs:
            reader.fail(f"{named[1]} is given twice", 0)
        else:
            kwargs[named[1]] = reader.value()
    return args, kwargs


class _Word:
    """One argument, whose value starts at `start`."""

    def __init__(self, text: str, number: int, start: int, generator: np.random.Generator | None) -> None:
        self._text, self._number, self._start, self._generator = text, number, start, generator
        self._whole, self._is_named, self._depth = text, start > 0, 0

    def fail(self, problem: str, at: int) -> NoReturn:
        raise InvalidValue(f"argument {self._number}, column {at + 1}: {problem}\n  {self._whole}\n  {' ' * at}^")

    def value(self) -> Any:
        text, start = self._text[self._start :], self._start
        if (saved := _FILE.fullmatch(text)) and not text.startswith(tuple(_BRACKETS)):
            return self._modified(partial(self._loaded, saved[1]), start + saved.end(1))
        if text.startswith(tuple(_BRACKETS)) and (not self._is_named or re.search(r"\w[\[(]", text)):
            return self._container()
        if typed := re.match(r"(\w+)([\[(])", text):
            dtype = TYPES.get(typed[1], typed[1])
            if dtype not in DTYPES:
                hint = did_you_mean(dtype, [*TYPES, *DTYPES]) or "."
                self.fail(f"unknown type {dtype!r}{hint} The types are {', '.join(TYPES)}", start)
            return (self._array if typed[2] == "[" else self._scalar)(dtype, start + typed.end())
        if text.lower() in _WORDS:
            return _WORDS[text.lower()]
        if self._is_named and text.isidentifier():
            return DTYPES.get(TYPES.get(text, text), text)
        try:
            value = ast.literal_eval(text)
        except (SyntaxError, TypeError, ValueError, RecursionError):
            value = text
        else:
            if self._is_named or isinstance(value, int | float):
                return value
        self.fail("expected an array such as f32[64,1000], a number or name=value", start)

    def _container(self) -> Any:
        kind, items = _BRACKETS[self._text[self._start]], self._items()
        if self._depth >= limits.CONTAINER_DEPTH:
            self.fail(f"containers may be nested at most {limits.CONTAINER_DEPTH} deep", self._start)
        if kind is not dict:
            parts = [self._part(start, stop) for start, stop in items]
            if kind is list and parts and all(isinstance(part, int | float) for part in parts):
                self.fail("expected an array such as f32[64,1000], with its type", self._start)
            return kind(parts)
        entries = {}
        for start, stop in items:
            if not (key := _KEY.match(self._text, start, stop)):
                self.fail("expected a key and ':', as in {w:f32[3,3]}", start)
            entries[int(key["number"]) if key["number"] else key["word"] or key["quoted"]] = self._part(key.end(), stop)
        return entries

    def _items(self) -> list[tuple[int, int]]:
        """Where each item of the container starts and stops."""
        text, open_brackets, cuts = self._text, list[str](), [self._start]
        for at in range(self._start, len(text)):
            if at > self._start and not open_brackets:
                self.fail("nothing may follow the container", at)
            if text[at] in _BRACKETS:
                open_brackets.append(_CLOSING[text[at]])
            elif text[at] in _CLOSING.values() and text[at] != (expected := open_brackets.pop()):
                self.fail(f"expected {expected!r}", at)
            if not open_brackets or (text[at] == "," and len(open_brackets) == 1):
                cuts.append(at)
        if open_brackets:
            self.fail(f"expected {open_brackets[-1]!r}", len(text))
        items = [(cut + 1, stop) for cut, stop in itertools.pairwise(cuts)]
        return items if text[slice(*items[-1])].strip() else items[:-1]

    def _part(self, start: int, stop: int) -> Any:
        part = copy.copy(self)
        part._text, part._start = self._text[:stop].rstrip(), stop - len(self._text[start:stop].lstrip())
        part._is_named, part._depth = False, self._depth + 1
        return part.value()

    def _scalar(self, dtype: str, at: int) -> np.generic:
        try:
            if self._text.endswith(")"):
                return DTYPES[dtype].type(ast.literal_eval(self._text[at:-1]) + 0)
        except (SyntaxError, TypeError, ValueError, OverflowError, RecursionError):
            pass
        self.fail(
            f"expected one number that fits {dtype}, and then ')'. An array's shape stands in square brackets", at
        )

    def _array(self, dtype: str, at: int) -> Any:
        text, shape = self._text, []
        while not text.startswith("]", at):
            if not (extent := re.compile(r"\s*([0-9][0-9_]{0,30})\s*(,?)").match(text, at)):
                self.fail("expected a whole number or ']'", at)
            shape.append(int(extent[1].replace("_", "")))
            at = extent.end()
            if not extent[2] and not text.startswith("]", at):
                self.fail("expected ',' or ']'", at)
        return self._modified(partial(self._laid_out, shape, dtype), at + 1)

    def _modified(self, make: Callable[[str | None], Any], at: int) -> Any:
        """The array that `make` gives for the layout after `at`, as a constant if `:const` is there."""
        text = self._text
        before, *modifiers = text[at:].split(":")
        layouts = [modifier for modifier in modifiers if modifier != "const"]
        if before or len(layouts) > 1:
            self.fail("only :const and one layout such as :nhwc may follow the shape", at)
        try:
            array = make(layouts[0] if layouts else None)
        except Error as error:
            self.fail(str(error), text.index(f":{layouts[0]}", at) + 1 if layouts else self._start)
        return lw.constant(array) if "const" in modifiers else array

    def _loaded(self, path: str, layout: str | None) -> Any:
        try:
            with open(path, "rb") as file:
                array = np.lib.format.read_array(file, allow_pickle=False)
        except (ValueError, EOFError) as error:
            raise InvalidValue(f"{path} is not an array that np.save wrote: {error}") from None
        if layout and not layout.isalpha():
            return lw.blocked(array, layout)
        order = range(array.ndim) if layout is None else _order(layout, array.ndim)
        return array.transpose(order).copy().transpose(tuple(np.argsort(order)))

    def _laid_out(self, shape: list[int], dtype: str, layout: str | None) -> Any:
        if layout and not layout.isalpha():
            stand_in = lw.spec(shape, dtype, layout=layout)
            if self._generator is None:
                return stand_in
            return lw.Blocked(self._random(Layout.named(layout).physical_shape(shape), dtype), layout, shape)
        order = None if layout is None else _order(layout, len(shape))
        strides = [stride.constant for stride in ArrayType.dense(dtype, shape, order).strides]
        stand_in = lw.spec(shape, dtype, strides=strides)
        return stand_in if self._generator is None else self._random(shape, dtype, strides)

    def _random(self, shape: Sequence[int], dtype: str, strides: Sequence[int] | None = None) -> np.ndarray:
        """Floats are near 1, so that no function meets a slow or an undefined case."""
        assert self._generator
        array = memory.empty(shape, DTYPES[dtype], strides)
        if array.dtype.kind in "biu":
            ends = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            array[...] = self._generator.integers(*ends, shape, array.dtype, endpoint=True)
        else:
            array[...] = self._generator.random(shape, np.float32) + 0.5
        return array


def _order(layout: str, rank: int) -> list[int]:
    alphabet = next((each for each in _ALPHABETS if set(layout) <= set(each)), "")
    letters = [letter for letter in alphabet if letter in layout]
    if not len(letters) == len(layout) == rank:
        raise InvalidValue(
            f"{layout!r} is not const or a layout of {rank} axes. A layout lists the axes from outer to inner, "
            "as in nhwc, ohwi, ba or nChw16c"
        )
    return [letters.index(letter) for letter in layout]
