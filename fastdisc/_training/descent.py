"""The solver's loop, which joins a step rule, a preconditioner policy and a stopping test."""

from __future__ import annotations

from fastdisc._training.directions import Step, StepRule
from fastdisc._training.precondition.policy import Policy
from fastdisc._training.progress import Progress
from fastdisc._training.result import Solution, Status
from fastdisc._training.stopping import StoppingTest
from fastdisc.optimize._line_search import Point


def descend(
    point: Point,
    rule: StepRule,
    policy: Policy,
    test: StoppingTest,
    max_iter: int,
    progress: Progress,
) -> tuple[Solution, Step, StepRule]:
    """Steps downhill from `point`. Also returns the step that it would take next, and its rule."""

    def propose() -> Step:
        return rule.propose(point, policy.current, test.target(point))

    progress.ran(rule.name)
    step, n_steps, failure = propose(), 0, Status.OUT_OF_STEPS
    evidence = test.assess(step, None)
    while evidence.status is None and n_steps < max_iter:
        if policy.renew_if_slow(step, evidence):
            step = propose()
            # If only the old Hessian's age stood in the way, the new one may confirm this point.
            # Asking is nearly free for a streamed table, whose Hessian has a sample of its own.
            is_free = policy.current.is_iterative and policy.context.objective.rows.reading_cost
            if evidence.is_stale and is_free:
                evidence = test.assess(step, evidence)
                if evidence.status is not None:
                    break
        lower = rule.search(step)
        if lower is None and policy.renew_after_failure(point.x):
            lower = rule.search(step := propose())
        if lower is None:
            evidence, failure = test.assess(step, evidence), Status.STALLED
            break
        point, n_steps = lower, n_steps + 1
        progress.record(point.value)
        policy.count_step(step, point)
        if policy.is_crawling and (successor := rule.successor(step)) is not None:
            progress.ran((rule := successor).name)
            policy.begin(point.x, rule)
        else:
            policy.renew_after_step(point.x)
        evidence = test.assess(step := propose(), evidence)
    status = evidence.status or (Status.OVERSHOT if rule.has_overshot else failure)
    gap = step.estimate / test.size(point)
    return Solution(point.x, point.value, status, gap, n_steps), step, rule
