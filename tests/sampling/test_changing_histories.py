"""Random histories of a run that changes: no sample is lost or repeated, and shares hold."""

import itertools
import json
from fractions import Fraction

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import unisample as us
from unisample.order import hashing
from unisample.order.permutation import shuffled

NAMES = ("web", "code", "math", "books", "drawn")
SEED, BOUND = 5, 10
names = st.sampled_from(NAMES)


def inner(size, batch_size):
    return us.Weighted(range(1, size + 1), batch_size, num_samples=3 * size + 1)


class Order:
    """A source's unbroken order, pass after pass, written without the mix's own code."""

    def __init__(self, name, key, size):
        self.name, self.key, self.size = name, key, size
        self.left, self.passes = [], itertools.count()

    def take(self, count):
        taken = []
        while len(taken) < count:
            self.left = self.left or self.next_pass()
            taken.append(self.left.pop(0))
        return taken

    def next_pass(self):
        number = next(self.passes)
        if self.name == "drawn":
            plan = inner(self.size, 10**6).reseeded(hashing.key(SEED, "source", self.key))
            return plan.batch(0, number).tolist()
        key = hashing.extend(hashing.extend(hashing.key(SEED, "pass", 0), self.key), number)
        return shuffled(self.size, key).tolist()


class Run(RuleBasedStateMachine):
    @initialize(by=st.sampled_from(["sample", "batch"]), count=st.integers(1, 5))
    def start(self, by, count):
        self.by, self.until, self.orders = by, 10**9, {}
        self.weights = {name: at + 1 for at, name in enumerate(NAMES[:count])}
        self.sizes = {name: 3 + 4 * at for at, name in enumerate(NAMES)}
        self.errors = dict.fromkeys(NAMES, Fraction(0))
        self.samplers, self.ranks, self.batch_size, self.in_force = [], 2, 3, self.weights
        self.restart()

    def restart(self):
        states = [json.loads(json.dumps(sampler.state_dict())) for sampler in self.samplers]
        assert all(state == states[0] for state in states)
        self.plan = us.Mix(
            [self.source(name) for name in self.weights],
            self.batch_size,
            by=self.by,
            run_length=self.ranks if self.by == "batch" else 1,
            until=self.until,
            seed=SEED,
        )
        self.samplers = [self.sampler(rank, states) for rank in range(self.ranks)]
        self.loops = [iter(sampler) for sampler in self.samplers]
        for name in self.weights:
            self.orders.setdefault(name, Order(name, len(self.orders), 0)).size = self.sizes[name]

    def source(self, name):
        plan = inner(self.sizes[name], self.batch_size) if name == "drawn" else None
        return us.Source(self.sizes[name], self.weights[name], name=name, plan=plan)

    def sampler(self, rank, states):
        where = {"rank": rank, "world_size": self.ranks}
        sampler = us.batch_sampler(self.plan, backend="numpy", allow_changes=True, **where)
        if states:
            sampler.load_state_dict(states[0])
        return sampler

    def check(self, batches):
        starts = list(itertools.accumulate(self.plan.sizes, initial=0))
        for batch in batches:
            sources = self.plan.source_of(batch).tolist()
            for number, name in enumerate(self.weights):
                own = [
                    i - starts[number] for i, s in zip(batch, sources, strict=True) if s == number
                ]
                assert own == self.orders[name].take(len(own))
                share = Fraction(self.in_force[name], sum(self.in_force.values()))
                unit = len(batch) * self.ranks if self.by == "batch" else 1
                self.errors[name] += (share * len(batch) - len(own)) / unit
        assert self.by == "sample" or len({self.plan.source_of(b)[0] for b in batches}) == 1

    @rule(steps=st.integers(1, 6))
    def step(self, steps):
        for _ in range(steps):
            self.check([next(loop) for loop in self.loops])

    @rule(steps=st.integers(1, 9))
    def skip(self, steps):
        """A twin that skips nothing says what was passed over."""
        states = [self.samplers[0].state_dict()]
        twins = [iter(self.sampler(rank, states)) for rank in range(self.ranks)]
        for _ in range(steps):
            self.check([next(twin) for twin in twins])
        for sampler in self.samplers:
            sampler.skip(steps)

    @rule(new=st.dictionaries(names, st.sampled_from([0, 1, 2, 7, 1000])))
    def set_weights(self, new):
        new = {name: weight for name, weight in new.items() if name in self.weights}
        if any((self.in_force | new).values()):
            self.in_force = self.in_force | new
            for sampler in self.samplers:
                sampler.set_weights(new)

    @rule(ranks=st.integers(1, 4), batch_size=st.integers(1, 7), longer=st.booleans())
    def resize(self, ranks, batch_size, longer):
        self.ranks, self.batch_size, self.until = ranks, batch_size, self.until + 10**6 * longer
        self.restart()

    @rule()
    def reorder(self):
        self.weights = dict(reversed(self.weights.items()))
        self.restart()

    @rule(name=names, weight=st.integers(1, 9))
    def join_or_leave(self, name, weight):
        if name not in self.weights:
            self.weights = {name: weight, **self.weights}
        elif len(self.weights) > 1:
            self.weights = {other: w for other, w in self.weights.items() if other != name}
        else:
            return
        self.in_force = self.weights
        self.restart()

    @rule(name=st.sampled_from(NAMES[:-1]), more=st.integers(1, 30))
    def grow(self, name, more):
        self.sizes[name] += more
        self.restart()

    @precondition(lambda self: self.orders)
    @invariant()
    def shares_keep_their_bound(self):
        assert max(map(abs, self.errors.values())) < BOUND


TestRun = Run.TestCase
TestRun.settings = settings(max_examples=25, stateful_step_count=25)
