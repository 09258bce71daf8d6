"""Seeded trials of the verdicts: random graphs in awkward surroundings, on faulty runtimes and on honest ones.

Each trial is a pure function of its seed. Whether a planted fault counts is settled with numpy, never by the referee.
"""

from planting.running import Outcome, outcome, outcomes, shortfalls
from planting.trials import Trial, faulty_trial, honest_trial

__all__ = ["Outcome", "Trial", "faulty_trial", "honest_trial", "outcome", "outcomes", "shortfalls"]
