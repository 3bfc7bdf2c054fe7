"""Real clusters under seeded faults, judged by what their bodies wrote down: `python -m tests.chaos --help`.

`run` starts the `workload` and deals the `faults`. All of them write to one journal, which `record` reads
and `judge` holds to the `terms`.
"""
