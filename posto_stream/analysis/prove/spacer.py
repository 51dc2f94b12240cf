"""Z3's Spacer, which looks for an invariant that makes a claim inductive."""

import z3

from posto_stream.analysis.prove.system import System
from posto_stream.analysis.prove.terms import Term, all_of
from posto_stream.analysis.prove.unrolling import OutOfTime, satisfiable


def proves(system: System, good: Term, until: float, *, guided: bool) -> bool | None:
    """Whether `good` holds for ever, or None if Spacer gives up. Guidance finds other invariants."""
    state, after = system.carried, [z3.FreshConst(each.sort()) for each in system.carried]
    invariant = z3.Function("invariant", *(each.sort() for each in state), z3.BoolSort())
    step = all_of(*(new == following for new, following in zip(after, system.following, strict=True)))

    def rules(now: Term, then: Term) -> list[Term]:
        return [
            z3.Implies(all_of(*system.starts), now),
            z3.Implies(z3.And(now, system.allowed, system.moves, step), then),
            z3.Implies(z3.And(now, system.allowed, z3.Not(good)), False),
        ]

    solver = z3.SolverFor("HORN")
    solver.set("fp.engine", "spacer")
    solver.set("fp.spacer.global", guided)
    solver.add(
        [z3.ForAll(state + system.chosen + after, r) for r in rules(invariant(state), invariant(after))]
    )
    try:
        if not satisfiable(solver, until):
            return False
    except OutOfTime:
        if solver.reason_unknown() in ("", "timeout", "canceled"):
            raise
        return None
    except z3.Z3Exception:
        return None
    # Spacer's support for mixed and non-linear arithmetic is partial, so its answer is checked.
    found, checker = solver.model(), z3.Solver()
    checker.add(z3.Not(z3.And(rules(found.eval(invariant(state)), found.eval(invariant(after))))))
    return None if satisfiable(checker, until) else True
