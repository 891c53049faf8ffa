"""The parts of a date by arithmetic alone, for targets that have no calendar or differ in theirs.

The Gregorian calendar repeats every 400 years. Years are counted from March, which puts the leap
day last, so that the months before it follow one pattern: 153 days to every five.
"""

from __future__ import annotations

from fastdisc.export._nodes import Node, Product, Quotient, Season, affine

_DAYS_IN_400_YEARS, _DAYS_FROM_MARCH_0_TO_1970 = 146_097, 719_468


def _remainder(x: Node, divisor: int) -> Node:
    return affine((1, x), (-divisor, Quotient(x, divisor)))


def _leap_years_to(year: Node) -> Node:
    return affine((1, Quotient(year, 4)), (-1, Quotient(year, 100)), (1, Quotient(year, 400)))


def seasons_of(seconds: Node) -> dict[str, Season]:
    """By the names that `Calendar` gives them."""
    days = Quotient(seconds, 86_400)
    in_cycle = _remainder(affine((1, days), plus=_DAYS_FROM_MARCH_0_TO_1970), _DAYS_IN_400_YEARS)
    leap_days = (Quotient(in_cycle, length) for length in (1460, 36_524, 146_096))
    year = Quotient(affine((1, in_cycle), *zip((-1, 1, -1), leap_days, strict=True)), 365)
    leap_years = _leap_years_to(year)
    is_leap = affine((1, leap_years), (-1, _leap_years_to(affine((1, year), plus=-1))))
    days_from_march = affine((1, in_cycle), (-365, year), (-1, leap_years))
    months_from_march = Quotient(affine((5, days_from_march), plus=2), 153)
    month_start = Quotient(affine((153, months_from_march), plus=2), 5)
    is_next_year = Quotient(months_from_march, 10)
    month = affine((1, months_from_march), (-12, is_next_year), plus=3)
    wrapped = Product((is_next_year, affine((1, is_leap), plus=365)))
    formulas: dict[str, Node] = {
        "quarter": Quotient(affine((1, month), plus=2), 3),
        "month": month,
        "day": affine((1, days_from_march), (-1, month_start), plus=1),
        "dayofyear": affine((1, days_from_march), (1, is_leap), (-1, wrapped), plus=60),
        "weekday": _remainder(affine((1, days), plus=3), 7),
        "hour": affine((1, Quotient(seconds, 3600)), (-24, days)),
    }
    return {part: Season(seconds, part, formula) for part, formula in formulas.items()}
