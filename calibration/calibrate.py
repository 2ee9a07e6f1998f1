"""How often do verdicts go wrong? Judges random true setups, and the same with wrong theories."""

import argparse
import multiprocessing
import os
import tempfile
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count

import numpy as np
import torch
from setups import setup

from nngp_torch import AccuracyError, lab, stats
from nngp_torch.lab.running.analysing import temporary_resolver
from nngp_torch.lab.running.setup import Setup
from nngp_torch.stats.claims import Measured

AUTO_WORK = 8  # the budget under draws=auto, in units of the work of a setup's own draws


def made_wrong(claim, margins, rng):
    """The claim of a theory that is off by so many margins, in its exponent or in one entry."""
    if isinstance(claim, stats.FallsAs):
        return replace(claim, exponent=claim.exponent + margins * claim.margin)
    if isinstance(claim, stats.HasFrequencies):
        first, *others = claim.frequencies
        wrong = replace(first, expected=first.expected + margins * first.margin)
        return replace(claim, frequencies=[wrong, *others])
    values = claim.table[0].copy()
    values[:, rng.integers(values.shape[1])] += margins * claim.margin
    return replace(claim, values=values)


@dataclass
class Trial:
    overrides: list
    refusal: str = ""
    claims: list = field(default_factory=list)
    verdicts: list = field(default_factory=list)
    on_wrong_theories: list = field(default_factory=list)
    earlier_looks: list = field(default_factory=list)  # a trial for each, under draws=auto
    stopped: str = ""

    @property
    def false_alarms(self):
        """At any look, since a user may have named any claim as the one to stop for."""
        return [v for t in (*self.earlier_looks, self) for v in t.verdicts if v.verdict == "fails"]

    @property
    def missed_errors(self):
        looks = (*self.earlier_looks, self)
        return [v for t in looks for v in t.on_wrong_theories if v.verdict == "holds"]


def judged(overrides, claims, rng):
    measured = [claim for claim in claims if isinstance(claim, Measured | stats.HasFrequencies)]
    wrong = [stats.judge([made_wrong(c, margins, rng) for c in measured]) for margins in (2, -2)]
    return Trial(overrides, "", claims, stats.judge(claims), [*wrong[0], *wrong[1]])


def judged_at_every_look(overrides, config, number):
    """Under draws=auto, with a cap on its work in the place of the clock."""
    looks, auto = [], Setup.of(config | {"draws": "auto"})
    with temporary_resolver(auto, AUTO_WORK * config["draws"]) as resolver:
        for findings in resolver.looks():
            with stats.looking(resolver.progress.looks):
                looks.append(judged(overrides, findings.claims, np.random.default_rng(number)))
    return replace(looks[-1], earlier_looks=looks[:-1], stopped=resolver.progress.stopped)


def trial(number, auto=False):
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        overrides = setup(number, folder)
        try:
            config = lab.compose(*overrides)
            if auto:
                return judged_at_every_look(overrides, config, number)
            claims = lab.analyse(config).claims
        except ValueError as error:
            # Some setups leave float64's range, or ask for a tail that can't occur.
            if not isinstance(error, AccuracyError) and "multiples" not in str(error):
                raise ValueError(f"setup {number}, {' '.join(overrides)}") from error
            return Trial(overrides, refusal=str(error))
    return judged(overrides, claims, np.random.default_rng(number))


def report(trials, refused):
    """Print the rates; true if they are as promised."""
    for each in trials:
        for verdict in (*each.false_alarms, *each.missed_errors):
            print(" ".join(each.overrides), verdict, sep="\n    ")
    alarmed = sum(bool(each.false_alarms) for each in trials)
    true = Counter(verdict.verdict for each in trials for verdict in each.verdicts)
    wrong = Counter(verdict.verdict for each in trials for verdict in each.on_wrong_theories)
    print(f'{alarmed} of {len(trials)} setups have a "fails"; {refused} more were refused.')
    print(f"True claims: {dict(true)}\nClaims that are wrong by twice the margin: {dict(wrong)}")
    missed = sum(len(each.missed_errors) for each in trials)
    if stops := Counter(each.stopped for each in trials if each.stopped):
        looks = [len(each.earlier_looks) + 1 for each in trials]
        print(f"{sum(looks)} looks, up to {max(looks)} a setup, which ended as {dict(stops)}.")
        print(f"A wrong claim held at {missed} of them.")
    return alarmed <= 0.01 * len(trials) and not missed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--setups", type=int, default=500)
    parser.add_argument("--first", type=int, default=0, help="the number of the first setup")
    parser.add_argument("--auto", action="store_true", help="with draws=auto, judging every look")
    arguments = parser.parse_args()
    trials, refused, numbers = [], 0, count(arguments.first)
    with multiprocessing.get_context("spawn").Pool(os.cpu_count()) as pool:
        while missing := arguments.setups - len(trials):
            one = partial(trial, auto=arguments.auto)
            done = pool.map(one, [next(numbers) for _ in range(missing)], chunksize=1)
            trials += [each for each in done if not each.refusal]
            refused += sum(bool(each.refusal) for each in done)
    raise SystemExit(0 if report(trials, refused) else 1)


if __name__ == "__main__":
    main()
