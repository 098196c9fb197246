"""Runs a kernel's IR in the interpreter as it stands after any pass."""

from lanewise.backend import targets
from lanewise.ir.interpreter import machine
from lanewise.ir.text import from_text, to_text
from lanewise.passes import pipeline
from lanewise.runtime.dispatch import slots


def traced(kernel, *args, **kwargs):
    return kernel._trace(args, kwargs, None)[0].lower()


def stage_texts(kernel, *args, **kwargs):
    """The text of each stage by name, less those that changed nothing."""
    module, options = traced(kernel, *args, **kwargs), kernel._options
    texts = {"traced": to_text(module)}

    def observe(name, module):
        text = to_text(module)
        if text.partition("\n")[2] != next(reversed(texts.values())).partition("\n")[2]:
            texts[name] = text

    pipeline.run(module, targets.resolve(options.target), options.schedule, observe=observe)
    return texts


def interpret(text, kernel, *args, **kwargs):
    """What the call gives if it runs this text, which must parse and verify."""
    module = from_text(text)
    variant, binding = kernel._trace(args, kwargs, None)
    values = slots.fill(variant.interface, binding)
    machine.run(module, values)
    return slots.returned(variant.interface, binding, values)
