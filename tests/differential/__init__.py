"""`tools/test differential`: makes the same calls through this provider and ovn-octavia-provider.

"The reference" or "theirs" is ovn-octavia-provider, which is only run, as a black box. "Ours" is
this checkout. A sequence is a list of random API calls, and each call is a step. After each step
the answer, the statuses, the Neutron ports and the Northbound rows are recorded. One provider's
records of one sequence are a transcript.

==========================  =============================================================
world, calls, hazards       what a user has asked for, may ask next, and should avoid
sequences                   random steps, from a seed alone
lane, observe, record       one provider's answers, as transcripts (inside the sandbox)
fields, expected, allowed   what is compared, what is right, and what may differ
compare                     two transcripts against each other, and against what is right
states                      the unit tests' recorded rows
==========================  =============================================================
"""
