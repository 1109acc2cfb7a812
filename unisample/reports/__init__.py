"""What a run of a plan will do, worked out without running it.

`run.py` has the one model of a run, and `counts.py` its arithmetic. `inspection.py` makes a
`Report` of a run from its start, with figures from `coverage.py`, `ranks.py` and `block_opens.py`,
and warnings from `advice.py`. `state_report.py` reports on a run from a saved state, and
`curves.py` follows one over its steps, for a plot.
"""
