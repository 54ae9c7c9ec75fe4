"""Layers as their formulas, one value at a time and in double precision."""

from itertools import product

import numpy as np


def sigmoid(x):
    return 1 / (1 + np.exp(-np.asarray(x, float)))


def softmax(x):
    return np.exp(np.asarray(x, float)) / np.exp(np.asarray(x, float)).sum(axis=0)


def convolution(x, weights, biases=None, stride=(1, 1), padding=0, dilation=1, border=0):
    """As in Darknet, dilation spreads the padding too."""
    filters, depth, size, _ = weights.shape
    per_group = filters // (len(x) // depth)
    sides = [(side + 2 * padding - size) // step + 1 for side, step in zip(x.shape[1:], stride, strict=True)]
    y = np.zeros((filters, *sides))
    for f, row, column in np.ndindex(y.shape):
        first = f // per_group * depth
        for dy, dx in product(range(size), repeat=2):
            i = row * stride[0] + (dy - padding) * dilation
            j = column * stride[1] + (dx - padding) * dilation
            inside = 0 <= i < x.shape[1] and 0 <= j < x.shape[2]
            cell = x[first : first + depth, i, j] if inside else border
            y[f, row, column] += np.sum(weights[f, :, dy, dx].astype(float) * cell)
    return y if biases is None else y + biases[:, None, None]


def pool(x, reduce, size, stride, padding):
    """`padding` is both sides' together. Cells outside the map take no part."""
    sides = [(side + padding - size) // step + 1 for side, step in zip(x.shape[1:], stride, strict=True)]
    y = np.zeros((len(x), *sides))
    for channel, row, column in np.ndindex(y.shape):
        top, left = row * stride[0] - padding // 2, column * stride[1] - padding // 2
        y[channel, row, column] = reduce(x[channel, max(top, 0) : top + size, max(left, 0) : left + size])
    return y


def batch_norm(x, biases, scales, means, variances, dialect):
    variances = variances.astype(float)
    deviations = np.sqrt(variances) + 1e-6 if dialect == "pjreddie" else np.sqrt(variances + 1e-5)
    return ((x.T - means) / deviations * scales + biases).T
