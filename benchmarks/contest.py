"""Our logistic fit beside its peers: each at its best setting, and the fastest in turns."""

import math
import os
import pickle
import timeit
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from peak_memory import added_bytes
from peer_process import PROTOCOL, PeerProcess, take_turn, wait_for_idle_threads
from peers import PEERS
from report import OURS
from tolerances import QUALITY, Try, search

#: The seconds after which a peer is stopped. A stop costs a new start, so none comes sooner.
LONGEST, _SHORTEST = 120, 0.1
#: A peer that needs more seconds than this is timed once, on all threads.
_SLOW = 5
_MOST_FINALISTS, _FEWEST_ROUNDS, _MOST_ROUNDS, _SECONDS_OF_ROUNDS = 3, 2, 7, 4


class Problem(NamedTuple):
    #: The matrix that the objective is defined on.
    X: object
    y: np.ndarray
    #: Takes coefficients for the columns of X, and intercepts.
    distance: Callable
    #: Our whole public call.
    fit: Callable
    weights: Callable = lambda model: (model.coef_, model.intercept_)
    C: float = 1
    l1_ratio: float = 0
    #: What makes X from our input, where that is something else. Its time counts for the peers.
    encode: Callable | None = None
    #: The same for a peer that takes a frame.
    encode_as_frame: Callable | None = None


class _Entry(NamedTuple):
    name: str
    layout: str
    n_threads: int = os.cpu_count()

    def label(self, tol):
        threads = ", 1 thread" * (self.n_threads == 1)
        return f"{self.name}, {self.layout}{threads}, tol={tol:.0e}"


class Processes(dict):
    """The process of each peer's library, started when it is first needed."""

    def of(self, name):
        if (module := PEERS[name].module) not in self:
            self[module] = PeerProcess(name)
        return self[module]


class Contest:
    """Reports through `note(name, seconds, distance, memory, **facts)` and `curve(name)`."""

    def __init__(self, problem, processes, folder, note, curve):
        self._problem, self._processes, self._note, self._curve = problem, processes, note, curve
        self._folder, self._inputs, self._best = folder, {}, math.inf

    def run(self, peers, *, quality=QUALITY, longest=lambda ours: LONGEST, slack=None, **facts):
        """Gives our distance. `peers` has each one's first tolerance, or None for its usual one.

        A peer is stopped after `longest(our seconds)`, or at `slack` times the best peer's time.
        """
        problem = self._problem
        problem.fit()
        model, memory, first = added_bytes(problem.fit)
        distance = problem.distance(*problem.weights(model))
        self._longest, self._slack = min(longest(first), LONGEST), slack
        reached, ours = {}, [first]
        for name, tol in peers.items():
            reached |= (found := self._search(name, tol or self._first_tol(name), quality))
            if found and self._best > _SLOW:
                ours.append(self._our_turn())
        if self._best <= _SLOW:
            ours = self._final(reached, first, quality)
        elif not reached:
            ours += [self._our_turn() for _ in range(_rounds(first, fewest=1))]
        self._note(OURS, min(ours), distance, memory, passes=model.n_passes_, **facts)
        for entry, (tol, seconds, found) in sorted(reached.items(), key=lambda item: item[1][1]):
            self._note(entry.label(tol), seconds, found, is_rival=True)
        for file, _ in self._inputs.values():
            file.unlink()
        return distance

    def _first_tol(self, name):
        """Looser than usual where there is time for just one stop, so that the stop proves more."""
        return PEERS[name].first_tol * (100 if min(self._best, self._longest) > 1 else 1)

    def _to_beat(self):
        """A quick peer gets more slack, as it may yet prove faster on one thread."""
        return self._best * (self._slack or (1.1 if self._best > _SLOW else 1.6))

    def _our_turn(self):
        wait_for_idle_threads()
        return take_turn(lambda: (self._problem.fit(), None))[0]

    def _search(self, name, tol, quality):
        """Notes the layouts in which the peer fell short, and gives the others."""
        reached = {}
        for layout in _layouts(PEERS[name], self._problem):
            if not (hasattr(os, "fork") and self._processes.of(name).is_installed):
                self._note(name)
                break
            entry = _Entry(name, layout)
            try:
                last = search(partial(self._attempt, entry), tol, quality, self._to_beat())
            except ChildProcessError as error:
                self._note(f"{name}, {layout} ({error})", absence="failed")
                continue
            if last.distance is None:
                facts = {"is_rival": True, "is_stopped": True}
                self._note(f"{entry.label(last.tol)} (stopped)", last.seconds, **facts)
            elif last.distance <= quality:
                reached[entry], tol, self._best = last, last.tol, min(self._best, last.seconds)
            else:
                self._note(f"{entry.label(last.tol)} (not close enough)", *last[1:])
        return reached

    def _attempt(self, entry, tol, limit=None):
        file, encoding = self._input(entry)
        limit = limit or min(self._longest, max(self._to_beat() - encoding, _SHORTEST))
        wait_for_idle_threads()
        process = self._processes.of(entry.name)
        answer = process.fit(entry.name, file, entry.layout, tol, entry.n_threads, limit)
        if answer is None:
            return encoding + limit, None
        point = encoding + answer[0], self._problem.distance(*answer[1])
        self._curve(entry.name).append(point)
        return point

    def _input(self, entry):
        """The file that holds the peer's problem, and the seconds that encoding takes."""
        problem, files, is_frame = self._problem, self._inputs, entry.layout == "frame"
        if is_frame not in files:
            encode = problem.encode_as_frame if is_frame else problem.encode
            X, file = encode() if is_frame else problem.X, self._folder / f"{len(files)}.pickle"
            with file.open("wb") as stream:
                pickle.dump((X, problem.y, problem.C, problem.l1_ratio), stream, PROTOCOL)
            files[is_frame] = file, min(timeit.repeat(encode, number=1, repeat=3)) if encode else 0
        return files[is_frame]

    def _final(self, reached, first, quality):
        """Times the fastest entries again, in turns with ours, and gives our times."""

        def finalists(margin):
            ranked = sorted(reached, key=lambda entry: reached[entry].seconds)[:_MOST_FINALISTS]
            most = margin * reached[ranked[0]].seconds
            return {entry: reached[entry].tol for entry in ranked if reached[entry].seconds <= most}

        def tried(entry, tol):
            last = Try(tol, *self._attempt(entry, tol, LONGEST))
            return [last] if last.distance is not None and last.distance <= quality else []

        # On little work, threads may cost more than they give.
        for entry, tol in finalists(2).items():
            alone = entry._replace(n_threads=1)
            if own := tried(alone, tol):
                reached[alone] = own[0]
        tols = finalists(1.3)
        ours, tries = [], {entry: [] for entry in tols}
        for _ in range(_rounds(first + len(tols) * self._best)):
            ours.append(self._our_turn())
            for entry, tol in tols.items():
                tries[entry] += tried(entry, tol)
        reached |= {entry: min(own) for entry, own in tries.items() if own}
        return ours


def _rounds(seconds_each, fewest=_FEWEST_ROUNDS):
    return max(fewest, min(_MOST_ROUNDS, int(_SECONDS_OF_ROUNDS / seconds_each)))


def _layouts(peer, problem):
    """Those worth trying: none if the peer does not suit, and both kinds if either may win."""
    X, n_classes = problem.X, problem.y.max() + 1
    n_weights = X.shape[1] * (n_classes if n_classes > 2 else 1)
    if n_weights > peer.most_weights or (n_classes > 2 and not peer.has_softmax):
        return []
    size = math.prod(X.shape)
    density = (X.nnz if sp.issparse(X) else np.count_nonzero(X)) / size
    dense, sparse = peer.layouts
    forms_hessian = peer.most_weights < math.inf
    if density < 0.03:
        wanted = [sparse]
    elif density > 0.4 or not sparse:
        wanted = [dense or sparse]
    else:
        # Sparse products win here, but BLAS may still form a Hessian sooner.
        wanted = [sparse, dense if forms_hessian or density > 0.15 else None]
    if peer.takes_frames and problem.encode_as_frame:
        wanted = [wanted[0], "frame"]
    return [layout for layout in wanted if layout]
