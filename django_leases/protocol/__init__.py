"""The only code that changes state. In the order in which an action meets them:

`arrive` inserts it, `bell` wakes a worker, `admit` puts it in its line, `choose` finds the best head that the
`ledger` has room for, `grant` starts it, `renew` keeps that alive and `release` records how it ended.
`claim` is the transaction that joins those steps.
`control` has what operators do, and `prune` what is deleted. Routines are declared by `registration`, tick
along their `chains`, pass the `fence`, and are mended by `healing`.

The lock order is: a routine's watermark, actions, scopes, the turnstile, then the bell, lines, slots and
charges. Under the turnstile an action is only ever locked with SKIP LOCKED.
"""
