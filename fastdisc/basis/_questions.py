"""How a basis learns from rows that it cannot hold: it asks for sums over them.

A basis's `_learn` is a generator. It yields questions, and is sent their answers. Whoever runs it
answers all the questions of one yield in one pass, over a frame, a stream or a cluster's blocks.
"""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np

from fastdisc._rows.frames.columns import Column
from fastdisc._rows.frames.frame import Frame

T = TypeVar("T")
Weight = np.ndarray | None


class Question(NamedTuple):
    #: Of some rows, with all of X's columns. It may run in another process.
    work: Callable[[Frame, Weight], Any]
    #: Of the answers for earlier and for later rows. It may change the first.
    merge: Callable[[Any, Any], Any]


Learning = Generator[list[Question], list[Any], T]
Answer = Callable[[list[Question]], list[Any]]


def ask(work: Callable[[Frame, Weight], T], merge: Callable[[T, T], T]) -> Learning[T]:
    answer: T = (yield [Question(work, merge)])[0]
    return answer


def ask_of(
    column: Column, work: Callable[[Column, Weight], T], merge: Callable[[T, T], T]
) -> Learning[T]:
    label = column.label
    return ask(lambda frame, weight: work(frame.named(label), weight), merge)


def together(learnings: Iterable[Learning[Any]]) -> Learning[list[Any]]:
    """Each one's result. They share their passes."""
    waiting: list[tuple[int, Learning[Any], Any]]
    waiting = [(place, learning, None) for place, learning in enumerate(learnings)]
    results = [None] * len(waiting)
    while True:
        asking = []
        for place, learning, own in waiting:
            try:
                asking.append((place, learning, learning.send(own)))
            except StopIteration as end:
                results[place] = end.value
        if not asking:
            return results
        answers = iter((yield [question for *_, own in asking for question in own]))
        waiting = [(place, each, list(islice(answers, len(own)))) for place, each, own in asking]


def learnt(learning: Learning[T], answer: Answer) -> T:
    answers: Any = None
    while True:
        try:
            questions = learning.send(answers)
        except StopIteration as end:
            result: T = end.value
            return result
        answers = answer(questions)
