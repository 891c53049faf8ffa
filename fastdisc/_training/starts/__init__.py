"""Ways to a first point. The descent judges whatever they find, so none has to be exact."""

from fastdisc._training.starts.base import Start
from fastdisc._training.starts.newton import Newton, NewtonOnLevels
from fastdisc._training.starts.normal_equations import NormalEquations
from fastdisc._training.starts.sample import Sample
from fastdisc._training.starts.score_space import ScoreSpace
from fastdisc._training.starts.single_precision import SinglePrecision
from fastdisc._training.starts.span import Span
from fastdisc._training.starts.support_vectors import SupportVectors

#: Every fit takes the first of these that applies and finds a point.
STARTS: tuple[type[Start], ...] = (
    NormalEquations,
    Span,
    SupportVectors,
    ScoreSpace,
    Newton,
    NewtonOnLevels,
    Sample,
    SinglePrecision,
)
