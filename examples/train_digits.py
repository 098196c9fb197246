"""Trains a small convolutional network on scikit-learn's handwritten digits. One kernel is a whole step of Adam."""

import argparse
import time

import numpy as np
from rich.progress import Progress, TextColumn

import lanewise as lw
from lanewise.primitives import conv2d, cross_entropy, linear, max_pool2d, relu

BATCH, HELD_OUT = 32, 357
SHAPES = {"first": (16, 1, 3, 3), "second": (32, 16, 3, 3), "last": (10, 32 * 4 * 4)}


def network(layers, images):
    x = relu(conv2d(images, *layers["first"], padding=1))
    x = max_pool2d(relu(conv2d(x, *layers["second"], padding=1)), size=2)
    return linear(x.reshape(len(x), -1), *layers["last"])


def loss(layers, images, labels):
    return cross_entropy(network(layers, images), labels)


@lw.kernel
def train(layers, moments, images, labels, rate):
    """Updates the layers and Adam's moments in place, and gives the batch's loss."""
    value, gradients = lw.value_and_grad(loss, "layers")(layers, images, labels)
    for name in layers:
        for weights, gradient, (mean, square) in zip(layers[name], gradients[name], moments[name]):
            mean += 0.1 * (gradient - mean)
            square += 0.001 * (gradient * gradient - square)
            weights -= rate * mean / (np.sqrt(square) + 1e-8)
    return value


@lw.kernel
def accuracy(layers, images, labels):
    return (network(layers, images).argmax(axis=1) == labels).mean()


def new_layer(shape, rng):
    weights = rng.standard_normal(shape) * (2 / np.prod(shape[1:])) ** 0.5
    return weights.astype(np.float32), np.zeros(shape[0], np.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=12)
    epochs = parser.parse_args().epochs
    try:
        from sklearn.datasets import load_digits
    except ImportError:
        raise SystemExit("train_digits: the data comes with scikit-learn; pip install scikit-learn") from None

    digits, rng = load_digits(), np.random.default_rng(0)
    shuffled = rng.permutation(len(digits.target))
    images, labels = (digits.images[shuffled, None] / 16).astype(np.float32), digits.target[shuffled]
    layers = {name: new_layer(shape, rng) for name, shape in SHAPES.items()}
    moments = {name: [(np.zeros_like(each), np.zeros_like(each)) for each in layers[name]] for name in layers}

    step, started = 0, time.perf_counter()
    with Progress(*Progress.get_default_columns(), TextColumn("{task.fields[loss]}")) as progress:
        task = progress.add_task("Training", total=epochs, loss="compiling")
        for _ in range(epochs):
            losses = []
            for batch in rng.permutation(np.arange(HELD_OUT, len(labels))).reshape(-1, BATCH):
                step += 1
                rate = 0.003 * (1 - 0.999**step) ** 0.5 / (1 - 0.9**step)
                losses.append(train(layers, moments, images[batch], labels[batch], rate))
            progress.update(task, advance=1, loss=f"loss {np.mean(losses):.4f}")
    print(f"{step} steps took {time.perf_counter() - started:.1f} s, with the compilation.")
    right = accuracy(layers, images[:HELD_OUT], labels[:HELD_OUT])
    print(f"It reads {right:.1%} of {HELD_OUT} held-out digits correctly.")
    assert epochs < 5 or right > 0.95


if __name__ == "__main__":
    main()
