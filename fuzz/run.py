"""Runs a fuzzer's cases in a child process, and reports each that fails, crashes or overruns.

A target is a module with `prepare()`, which returns the material for every case, and
`run_case(material, random, folder)`, which leaves its input in `folder` and names the outcome.
"""

import argparse
import faulthandler
import importlib
import json
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

# One case may have to compile several kernels.
MOST_CASE_CPU_SECONDS, MOST_CASE_SECONDS = 60, 600
FORK = multiprocessing.get_context("fork")


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("target", choices=["svmlight", "models"])
    parser.add_argument("--seconds", type=float, default=600, help="of CPU time")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--case", type=int, help="run this case alone")
    parser.add_argument("--megabytes", type=int, default=2000, help="of resident memory")
    parser.add_argument("--findings", type=Path, default=Path("build/harden/findings"))
    return parser.parse_args()


def cpu_of_children():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def usage_of(process):
    """CPU seconds and resident megabytes. An address-space limit would stop AddressSanitizer."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    ticks, pages = int(fields[11]) + int(fields[12]), int(fields[21])
    return ticks / os.sysconf("SC_CLK_TCK"), pages * resource.getpagesize() / 1e6


class Campaign:
    def __init__(self, options, scratch):
        self.options, self.folder, self.log = options, scratch / "case", scratch / "outcomes"
        self.target = importlib.import_module(f"fuzz_{options.target}")
        self.material = self.target.prepare()
        self.case = FORK.RawValue("q", options.case or 0)
        self.log.touch()

    def run(self):
        """After a crash, a new child goes on from the next case."""
        end = cpu_of_children() + self.options.seconds
        while not self._is_over(seconds := end - cpu_of_children()):
            child = FORK.Process(target=self._work, args=[seconds])
            child.start()
            try:
                overrun = self._watch(child)
            finally:
                child.kill()
                child.join()
            if child.exitcode:
                cause = overrun or f"the process died with status {child.exitcode}"
                self._record(f"FINDING {cause}", cause)

    def outcomes(self):
        return Counter(map(json.loads, self.log.read_text().splitlines()))

    def _is_over(self, seconds_left):
        return seconds_left <= 0 or self.options.case not in (None, self.case.value)

    def _work(self, seconds):
        faulthandler.enable()
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
        seen = set()
        while not self._is_over(seconds - time.process_time()):
            shutil.rmtree(self.folder, ignore_errors=True)
            self.folder.mkdir()
            random, report = Random(f"{self.options.seed} {self.case.value}"), None
            try:
                outcome = self.target.run_case(self.material, random, self.folder)
            except Exception as error:
                frames = traceback.extract_tb(error.__traceback__)
                own = [frame for frame in frames if "site-packages" not in frame.filename][-1]
                place = f"{Path(own.filename).name}:{own.lineno}"
                outcome = f"FINDING {type(error).__name__} at {place}"
                report = None if outcome in seen else traceback.format_exc()
                seen.add(outcome)
            self._record(outcome, report)

    def _watch(self, child):
        """Waits for the child to end, or says which limit it has passed."""
        case = None
        while child.is_alive():
            cpu, megabytes = usage_of(child)
            if case != self.case.value:
                case, first_cpu, start = self.case.value, cpu, time.monotonic()
            if megabytes > self.options.megabytes:
                return f"over {self.options.megabytes} MB of memory"
            is_stuck = time.monotonic() - start > MOST_CASE_SECONDS
            if is_stuck or cpu - first_cpu > MOST_CASE_CPU_SECONDS:
                return "a hang"
            child.join(0.05)
        return None

    def _record(self, outcome, report):
        if report:
            options = self.options
            kept = options.findings / f"{options.target}-{options.seed}-{self.case.value}"
            shutil.copytree(self.folder, kept, dirs_exist_ok=True)
            (kept / "report.txt").write_text(report)
            print(f"{outcome}: see {kept}", flush=True)
        with self.log.open("a") as log:
            print(json.dumps(outcome), file=log)
        self.case.value += 1


def main():
    options = parse_arguments()
    warnings.simplefilter("ignore")
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # its idle threads would spin the CPU time away
    sys.path.insert(0, str(Path(__file__).parent))  # PYTHONSAFEPATH leaves it out
    with tempfile.TemporaryDirectory() as scratch:
        campaign = Campaign(options, Path(scratch))
        before = cpu_of_children()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # even in a background job
        with suppress(KeyboardInterrupt):
            campaign.run()
        outcomes = campaign.outcomes()
    for outcome, count in sorted(outcomes.items()):
        print(f"{count:>9,}  {outcome}")
    n_failed = sum(count for outcome, count in outcomes.items() if outcome.startswith("FINDING"))
    print(
        f"{options.target}, seed {options.seed}: {outcomes.total():,} cases in "
        f"{cpu_of_children() - before:.0f} s of CPU time, {n_failed:,} failed"
    )
    return 1 if n_failed or not outcomes else 0


if __name__ == "__main__":
    sys.exit(main())
