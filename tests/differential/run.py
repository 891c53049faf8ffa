"""Fits drawn problems, and reports silent misses, needless warnings and jumps in passes."""

import argparse
import sys
import traceback
from collections import Counter, defaultdict

import numpy as np
import problems
import trial
from joblib import Parallel, delayed
from tqdm import tqdm

_MOST_NEEDLESS_WARNINGS = 0.01
#: A fit jumps if it takes this many times the usual passes for its estimator and shape.
_JUMP = 20
FATAL = ("error", "silent miss", "verify refused a sound fit", "verify passed a miss")


def attempt(seed, verifies):
    problem = problems.draw(seed)
    try:
        return trial.run(problem, verifies)
    except Exception:
        return f"{problem}\n{traceback.format_exc(-3)}"


def findings(outcomes):
    """The lines that describe each kind of fault."""
    found, passes = defaultdict(list), defaultdict(list)
    found["error"] = [each for each in outcomes if isinstance(each, str)]
    outcomes = [each for each in outcomes if not isinstance(each, str)]
    for each in outcomes:
        passes[each.group].append(each.passes)
    for each in outcomes:
        is_jump = each.group and each.passes > _JUMP * np.median(passes[each.group])
        for fault in each.faults + ["jump in passes"] * bool(is_jump):
            about = f"{each.excess:.1e} above, {each.passes:.0f} passes, {' '.join(each.route)}"
            found[fault].append(f"{each.problem}\n      {about}")
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="*", type=int, help="in place of a range")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--verify", type=int, default=5, help="verify every so many; 0 for none")
    options = parser.parse_args()
    seeds = options.seeds or range(options.first, options.first + options.count)
    jobs = (delayed(attempt)(s, options.verify and s % options.verify == 0) for s in seeds)
    outcomes = list(tqdm(Parallel(-1, return_as="generator")(jobs), total=len(seeds), disable=None))
    found = findings(outcomes)
    for fault, lines in found.items():
        print("".join(f"{fault}: {line}\n" for line in lines), end="")
    fits = [each for each in outcomes if not isinstance(each, str)]
    print("Routes:", dict(Counter(name for each in fits for name in each.route).most_common()))
    print(f"{len(seeds)} problems, {sum(each.is_verified is not None for each in fits)} verified:")
    for fault in (*FATAL, "needless warning", "unfinished", "jump in passes"):
        print(f"  {len(found[fault]):5}  {fault}")
    is_noisy = len(found["needless warning"]) >= _MOST_NEEDLESS_WARNINGS * len(seeds)
    return is_noisy or any(found[fault] for fault in FATAL)


if __name__ == "__main__":
    sys.exit(main())
