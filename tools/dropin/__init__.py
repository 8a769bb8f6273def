"""Evidence that this provider can replace ovn-octavia-provider, which runs only as a black box.

==========================  ===========================================================
world, calls, hazards       what a user has asked for, may ask next, and should avoid
sequences                   random steps, from a seed alone
lane, observe, record       one provider's answers, as transcripts (inside the sandbox)
fields, expected, allowed   what is compared, what is right, and what may differ
compare                     two transcripts against each other (offline)
states, manual              the unit tests' data and the manual's table
takeover                    swapping providers under traffic
==========================  ===========================================================
"""
