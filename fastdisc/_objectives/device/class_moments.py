"""LDA's class means and pooled scatter on a device, in two passes.

The first gives rough means. The second sums each row's difference from its class's rough mean, and
their outer squares, so columns far from 0 lose no digits (Chan, Golub and LeVeque, 1979).
"""

from __future__ import annotations

import numpy as np

from fastdisc._objectives.class_moments import ClassMoments
from fastdisc._objectives.device.cross_entropy import is_own
from fastdisc._rows.device.device import Array
from fastdisc._rows.device.source import DeviceBlock, DeviceRows


def pooled_moments(rows: DeviceRows, n_classes: int) -> ClassMoments:
    device, xp, totals = rows.device, rows.device.xp, rows.class_totals(n_classes)[1]
    divisors = device.upload(np.where(totals > 0, totals, 1))[:, None]

    def means_of(block: DeviceBlock, values: Array) -> Array:
        return xp.where(is_own(device, block.y, n_classes), block.weight, 0.0) @ values / divisors

    def about_origins(block: DeviceBlock) -> tuple[Array, Array]:
        gaps = block.X - xp.take(rough, block.y, axis=0)
        offsets = means_of(block, gaps)
        gaps *= xp.sqrt(block.weight)[:, None]
        return offsets, gaps.T @ gaps

    usual = rows.values.origin  # about which a constant column sums to exactly 0
    rough = usual + rows.sum(lambda block: (means_of(block, block.X - usual),), n_classes)[0]
    origins, offsets, scatter = device.download_all([rough, *rows.sum(about_origins, n_classes)])
    scatter -= offsets.T * totals @ offsets
    np.fill_diagonal(scatter, np.maximum(scatter.diagonal(), 0))
    origins[totals == 0] = 0
    return ClassMoments(totals.copy(), origins, offsets, (scatter + scatter.T)[None] / 2)
