"""Boolean networks in NumPy, as a careful user would write them.

Each function makes one batch of draws, and gives whether the output flipped, ``[levels, ...]``.
"""

import numpy as np


def _signs(rng: np.random.Generator, shape: tuple[int, ...], dtype: type) -> np.ndarray:
    size = int(np.prod(shape))
    bits = np.unpackbits(np.frombuffer(rng.bytes(-(-size // 8)), np.uint8), count=size)
    return (1 - 2 * bits.view(np.int8)).astype(dtype, copy=False).reshape(shape)


def _copies(rng: np.random.Generator, clean: np.ndarray, eps: list[float]) -> np.ndarray:
    """Stack the clean input and a noisy copy for each level, all from one uniform draw."""
    uniform, copies = (
        rng.random(clean.shape, np.float32),
        np.empty((1 + len(eps), *clean.shape), clean.dtype),
    )
    copies[0] = clean
    for level, copy in zip(eps, copies[1:], strict=True):
        np.multiply(clean, 1 - 2 * (uniform < level).view(np.int8), out=copy)
    return copies


def dense(
    rng: np.random.Generator, n: int, depth: int, rho: float, eps: list[float], inputs: int
) -> np.ndarray:
    """Draw one network and run it in float32. The levels share one clean pass."""
    rows = _copies(rng, _signs(rng, (inputs, n), np.float32), eps).reshape(-1, n)
    spare = np.empty_like(rows)
    for layer in range(depth):
        neurons = 1 if layer == depth - 1 else n  # The head reads only the first.
        theta = rng.standard_normal((neurons, n), np.float32)
        if rho:
            theta += np.float32(np.sqrt(rho / (1 - rho))) * rng.standard_normal(n, np.float32)
        sums = np.matmul(rows, theta.T, out=spare if neurons == n else None)
        rows, spare = np.copysign(np.float32(1), sums, out=sums), rows
    outputs = rows.reshape(1 + len(eps), 1, inputs)
    return outputs[1:] != outputs[:1]


def chain(rng: np.random.Generator, n: int, depth: int, eps: list[float], draws: int) -> np.ndarray:
    """Follow the number of differing bits at ρ = 0."""
    differs = 2 / np.pi * np.arcsin(np.sqrt(np.arange(n + 1) / n))
    distance = rng.binomial(n, np.array(eps)[:, None], (len(eps), draws))
    for _ in range(depth - 1):
        distance = rng.binomial(n, differs[distance])
    return rng.random(distance.shape) < differs[distance]


def convolution(
    rng: np.random.Generator,
    n: int,
    depth: int,
    stride: int,
    eps: list[float],
    draws: int,
    inputs: int,
) -> np.ndarray:
    """Run open networks with Gaussian filters of size 3, each as its int8 equivalent."""
    theta = rng.standard_normal((depth, 3, draws), np.float32)
    size = np.abs(theta)
    rules = 2 * size > size.sum(1, keepdims=True)
    filters = (np.sign(theta) * (rules | ~rules.any(1, keepdims=True))).astype(np.int8)
    layer = _copies(rng, _signs(rng, (n, draws * inputs), np.int8), eps)
    for a, b, c in filters if draws == 1 else np.repeat(filters, inputs, -1):
        sums = layer[:, :-2:stride] * a
        sums += layer[:, 1:-1:stride] * b
        sums += layer[:, 2::stride] * c
        # The sums are odd, so this is their sign, and faster than np.sign.
        layer = np.subtract((sums > 0).view(np.int8), (sums < 0).view(np.int8), out=sums)
    flipped = layer[1:, 0] != layer[:1, 0]
    return flipped.reshape(len(eps), draws, inputs) if inputs > 1 else flipped


def fourier(table: np.ndarray) -> np.ndarray:
    """Give a table's Fourier coefficients, by butterflies on whole numbers."""
    sums = table.astype(np.int32)
    for bit in range(len(table).bit_length() - 1):
        plus, minus = sums.reshape(-1, 2, 2**bit).swapaxes(0, 1)
        plus[:], minus[:] = plus + minus, plus - minus
    return sums / len(table)
