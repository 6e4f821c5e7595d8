"""Brute-force oracles for Boolean functions and networks, in plain NumPy."""

import itertools

import numpy as np
import scipy.stats


def cube(n):
    """All inputs, in the order of a truth table."""
    return 1 - 2 * ((np.arange(2**n)[:, None] >> np.arange(n)) & 1)


def majority(x):
    return np.where(x.sum(-1) == 0, x[..., 0], np.sign(x.sum(-1)))


def iterated(x, k=3):
    return x[:, 0] if x.shape[1] == 1 else iterated(majority(x.reshape(len(x), -1, k)), k)


def tribes(x, width):
    starts = range(0, x.shape[1] - width + 1, width)
    return np.where(np.any([(x[:, i : i + width] > 0).all(1) for i in starts], 0), 1, -1)


def pair_weights(n, eps=None, flips=None):
    """The chance of each pair of an input and its noisy copy."""
    distance = (n - cube(n) @ cube(n).T) // 2
    if flips is not None:
        return (distance == flips) / (distance == flips).sum()
    return eps**distance * (1 - eps) ** (n - distance) / 2**n


def sensitivity(tables, chances=None, **noise):
    """The annealed covariance and flip probability of a law over truth tables."""
    tables = np.atleast_2d(np.asarray(tables, float))
    weights = pair_weights(tables.shape[1].bit_length() - 1, **noise)
    product = np.average(((tables @ weights) * tables).sum(1), weights=chances)
    return product - np.average(tables.mean(1), weights=chances) ** 2, (1 - product) / 2


def convolve(x, filters, stride=1, cyclic=False):
    """The last layer of a convolutional network, one position at a time."""
    for theta in np.asarray(filters, float):
        size, width = len(theta), x.shape[1]
        starts = np.arange(0, width, stride) - size // 2
        starts = starts if cyclic else range(0, width - size + 1, stride)
        sums = [x[:, (start + np.arange(size)) % width] @ theta for start in starts]
        x = np.where(np.transpose(sums) >= 0, 1, -1)
    return x


def size_three_filters(depth, signed):
    """Every sequence of distinct Gaussian filters, with its chance."""
    share = 1 - 6 / np.pi * np.arcsin(1 / 3)
    signs = list(cube(3)) if signed else [np.ones(3)]
    kinds = [(sign, share / len(signs)) for sign in signs]
    dictators = [s * row for row in np.eye(3) for s in ((1, -1) if signed else (1,))]
    kinds += [(row, (1 - share) / len(dictators)) for row in dictators]
    for layers in itertools.product(kinds, repeat=depth):
        yield [theta for theta, _ in layers], np.prod([chance for _, chance in layers])


def assert_within_errors(value, se, expected, other_se=0):
    """Fail on a difference that would come by chance once in a million comparisons."""
    z = (np.asarray(value) - expected) / np.hypot(se, other_se)
    assert np.abs(z).max() < scipy.stats.norm.isf(5e-7), z


def assert_follows(draws, pmf):
    """Fail if a chi-squared test rejects the law at one in a million."""
    seen, expected = np.bincount(np.ravel(draws), minlength=len(pmf)), np.size(draws) * pmf
    assert not seen[pmf == 0].any()
    common = expected > 10
    seen, expected = (np.append(x[common], x[~common].sum()) for x in (seen, expected))
    statistic = ((seen - expected) ** 2 / np.maximum(expected, 1)).sum()
    assert statistic < scipy.stats.chi2.isf(1e-6, len(seen))
