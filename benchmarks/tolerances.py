"""The search for the loosest tolerance, in half decades, at which a peer is close enough."""

import math
from typing import NamedTuple

#: Equal quality: an objective within this share of the minimum.
QUALITY = 1e-6
#: What our own fits of tables and real data must reach.
EXACT = 1e-7
_LOOSEST, _TIGHTEST = 1e3, 1e-17
#: After this many stopped tries, or seconds in them, looser tolerances are no longer tried.
_MOST_STOPS, _MOST_WASTED = 3, 2


class Try(NamedTuple):
    tol: float
    seconds: float
    #: None if the fit was stopped.
    distance: float | None


def search(attempt, first_tol, quality=QUALITY, to_beat=math.inf):
    """The loosest try that reached `quality`, or else the one that shows best why none did.

    `attempt(tol)` gives the seconds and the distance. A tighter tolerance takes no less time, so
    the search ends once a try falls short in more than `to_beat` seconds.
    """
    # Steps count half decades below `first_tol`. The answer lies above `short`, up to `enough`.
    short, enough, step, jump = -math.inf, math.inf, 0, 1
    reached, stopped, failed, wasted = None, None, None, []
    while enough - short > 1 and _TIGHTEST < (tol := first_tol * 10 ** (-step / 2)) < _LOOSEST:
        last = Try(tol, *attempt(tol))
        if last.distance is None:
            enough, stopped, jump = step, last, 4
            wasted.append(last.seconds)
            if len(wasted) == _MOST_STOPS or sum(wasted) > _MOST_WASTED:
                break
        elif last.distance <= quality:
            # Newton's method ends on the same step over a wide range of tolerances.
            is_same = reached and last.distance <= 2 * abs(reached.distance)
            enough, reached, jump = step, last, 2 * jump if is_same else 1
        else:
            # A half decade gains about a decade of distance, unless the peer has stalled.
            decades = math.log10(min(1, last.distance) / quality)
            is_stalled = failed and last.distance > failed.distance / 2
            short, failed, jump = step, last, max(1, int(decades), 2 * jump if is_stalled else 0)
            if last.seconds > to_beat and not reached:
                return last
        if math.isfinite(enough - short):
            step = (short + enough) // 2
        else:
            step += jump if step == short else -jump
    return reached or stopped or failed
