"""Proofs that a model keeps its constraints and properties for all time. Needs Z3."""

from posto_stream.errors import import_extra

import_extra("z3", "prove", "prove")

from posto_stream.analysis.prove.prover import Claim, Proof, prove  # noqa: E402

__all__ = ["Claim", "Proof", "prove"]
