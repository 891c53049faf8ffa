"""For many classes on a device: Newton's steps with the gradient, too, from the float16 copy.

Its rounding moves the minimum by about a millionth of the objective. That leaves a step or two in
float64, and a pass to confirm the point.
"""

from __future__ import annotations

import numpy as np

from fastdisc._objectives.device.many_classes import ManyClassDeviceObjective
from fastdisc._training.precondition.half_hessian import HalfHessian
from fastdisc._training.starts.base import Guess, Request, Start
from fastdisc.optimize._line_search import search_line

# As shares of the objective: its rounding error, and the gain of a step that is the last.
_VALUE_NOISE, _LAST_GAIN = 1e-5, 5e-5
# A trial costs much less than a direction, so the line search follows that far.
_FLATNESS = 0.25


class HalfPrecision(Start):
    name = "float16"

    @staticmethod
    def applies(request: Request) -> bool:
        settings = request.settings
        is_free = settings.solver == "auto" and settings.max_iter > 0 and not request.is_warm
        return is_free and HalfHessian.suits(request.objective)

    def guess(self, request: Request) -> Guess | None:
        assert isinstance(request.objective, ManyClassDeviceObjective)
        rough, settings, progress = request.objective.rounded(), request.settings, request.progress
        point = rough.at(rough.baseline.x if request.x is None else request.x)
        if not point.is_finite:
            return None
        progress.ran(self.name)
        progress.ran(HalfHessian.name)
        n_steps = 0
        while n_steps < settings.max_iter and HalfHessian.suits(rough):
            if (hessian := HalfHessian.at(rough, point.x)) is None:
                break
            direction = -hessian.solve(point.gradient)
            gain = -float(np.vdot(point.gradient, direction)) / 2
            if 0 < gain < _LAST_GAIN * point.value:  # the descent's first pass will try it
                progress.record(point.value - gain)
                return Guess(point.x + direction, n_steps + 1)
            lower = search_line(
                rough.value_and_gradient, point, direction, _FLATNESS, value_noise=_VALUE_NOISE
            )
            if lower is None:
                break
            point, n_steps = lower, n_steps + 1
            progress.record(point.value)
        return Guess(point.x, n_steps)
