"""What a model's kernel computes, and which row of a block holds what."""

from collections.abc import Sequence
from functools import reduce
from itertools import count

from posto_stream.model.expression import Node
from posto_stream.model.graph import Graph, Value
from posto_stream.model.margins import signed
from posto_stream.model.model import CHAIN_NOISE, Model

Stores = dict[int, int]
"""For each row that a pass writes, the value in the graph."""


class Program:
    """Four passes over a block of trajectories.

    step     takes the state one step on; a chain takes one jump, unless that would pass `until`
    look     lowers the margin to the new state's, and computes the probes
    observe  computes the definitions that a record may observe
    explain  computes each constraint's own margin, if there are several
    """

    def __init__(self, model: Model, probes: Sequence[Node]) -> None:
        self.model = model
        self.noise_names = (
            CHAIN_NOISE if model.transitions else model.states if model.dynamics else (*model.noise,)
        )
        free = count()
        self.rows = {name: next(free) for name in (*model.states, *model.parameters)}
        self.clock_row = next(free) if model.transitions else -1
        self.margin_row = self.own_rows = next(free)
        self.noise_rows = [next(free) for _ in self.noise_names]
        self.input_row = self.margin_row + 1 + len(self.noise_rows)
        self.rows |= {name: next(free) for name in model.inputs}
        leaves = {"t": Value("row", detail=self.clock_row) if model.transitions else Value("t")}
        leaves |= {name: Value("row", detail=row) for name, row in self.rows.items()}
        leaves |= {
            name: Value("row", detail=row) for name, row in zip(model.noise, self.noise_rows, strict=False)
        }
        leaves |= {name: Value("constant", detail=index) for index, name in enumerate(model.constants)}
        graph = self.graph = Graph(model, leaves)

        self.observe: Stores = {}
        for name in model.signals[len(model.states) :]:
            self.rows[name] = next(free)
            self.observe[self.rows[name]] = graph.of(Node("name", name=name))
        self.step = self._jump() if model.transitions else self._equations()
        margins = [graph.of(signed(Node("not", (unsafe,)))) for _, unsafe in model.constraints]
        self.look: Stores = {self.margin_row: self._least(margins)}
        self.constraint_rows = [next(free) for _ in margins]
        self.explain: Stores = (
            dict(zip(self.constraint_rows, margins, strict=True)) if len(margins) > 1 else {}
        )
        self.probe_rows = [next(free) for _ in probes]
        for row, probe in zip(self.probe_rows, probes, strict=True):
            lagged = {name.partition(" ")[0] for name in probe.names()} & model.noisy
            (self.step if lagged else self.look)[row] = graph.of(probe)
        self.row_count = next(free)

    def _row(self, row: int) -> int:
        return self.graph.add("row", detail=row)

    def _rounded(self, state: str, value: int) -> int:
        op, args, _ = self.graph.values[value]
        counts = op in ("+", "-") and args == (self._row(self.rows[state]), self.graph.number(1))
        return self.graph.apply("round", value) if state in self.model.integers and not counts else value

    def _equations(self) -> Stores:
        model = self.model
        if model.dynamics:  # Python has taken the steps already, and they arrive in place of noise
            return {
                self.rows[state]: self._row(row)
                for state, row in zip(model.states, self.noise_rows, strict=True)
            }
        return {
            self.rows[state]: self._rounded(state, self.graph.of(equation))
            for state, equation in model.equations.items()
        }

    def _jump(self) -> Stores:
        graph, apply = self.graph, self.graph.apply
        wait, pick = map(self._row, self.noise_rows)
        total, cumulative = graph.number(0), []
        for guard, rate, _ in self.model.transitions:
            # Written so that a constant rate is checked outside the loop, and a guard masks one addition.
            added = apply("+", total, apply("negative_nan", graph.of(rate)))
            total = apply("if", graph.of(guard), added, total)
            cumulative.append(total)
        until = graph.add("until")
        arrival = apply("+", self._row(self.clock_row), apply("/", wait, total))
        # Waiting is memoryless, so a jump that would come too late is simply dropped.
        jumps, threshold = graph.add("<", (arrival, until)), apply("*", pick, total)
        stores = {self.clock_row: graph.add("if", (jumps, arrival, until))}
        for state in self.model.states:
            old = new = self._row(self.rows[state])
            for (_, _, update), bound in reversed(list(zip(self.model.transitions, cumulative, strict=True))):
                updated = self._rounded(state, graph.of(update[state])) if state in update else old
                if updated != new:
                    new = graph.add("if", (graph.add("<", (threshold, bound)), updated, new))
            stores[self.rows[state]] = graph.add("poisoned", (total, graph.add("if", (jumps, new, old))))
        return stores

    def _least(self, margins: Sequence[int]) -> int:
        """The least so far. It turns NaN for good once a state or a constraint is not finite."""
        graph = self.graph
        watched = [self._row(self.rows[state]) for state in self.model.states]
        least = self._row(self.margin_row)
        for (_, unsafe), margin in zip(self.model.constraints, margins, strict=True):
            least = graph.add("lower", (margin, least))
            if not unsafe.names() <= set(self.model.states) or any(arg.args for arg in unsafe.args):
                watched.append(margin)
        return graph.add("poisoned", (reduce(lambda a, b: graph.add("+", (a, b)), watched), least))
