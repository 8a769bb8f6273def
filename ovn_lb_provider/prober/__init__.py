"""The service ``octavia-ovn-prober``, which sends HTTP, HTTPS, TLS-HELLO and PING probes.

It is two processes. The first runs as root: it reads OVN's databases, plugs ports into Open
vSwitch, and opens a socket for each probe. It never reads from such a socket, but passes it to the
second, the *worker*, which has no privileges, no files and no network.

==============  ==========  =================================================================
Module          Runs in     Does
==============  ==========  =================================================================
``service``     the first   starts and connects the parts
``databases``   the first   reads what to probe, and writes the verdicts
``targets``     the first   decides what may be probed, and from which port
``ports``       the first   plugs each port into a network namespace of its own
``namespaces``  both        makes and enters network namespaces
``schedule``    the first   times the probes, within each project's budget
``tally``       the first   turns the probes' results into verdicts
``channel``     the first   starts the worker, and passes it the sockets
``messages``    both        defines what the two processes tell each other
``worker``      the worker  gives up its privileges, and takes the sockets
``exchange``    the worker  sends one request, and judges the answer
==============  ==========  =================================================================
"""
