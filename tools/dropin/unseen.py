"""Deliberate differences that no sequence can show: they need a fault, a restart or packets."""

from tools.dropin.entry import Entry

ENTRIES = (
    Entry(
        "recovery",
        "A load balancer stays ``PENDING_*`` for good if its API worker dies or a status is lost.",
        "The agent finishes the operation, or ends it in ``ERROR``.",
        "The only other way out is to edit Octavia's database.",
    ),
    Entry(
        "unlock",
        "Unlocks a load balancer after the first part of an operation, and on any health event.",
        "Unlocks it once, last. Health events report operating statuses only.",
        "An early unlock admits a second call beside the first.",
    ),
    Entry(
        "failures",
        "Reports a member that it failed to create as ``ACTIVE``. May delete the VIP ports of a "
        "live load balancer when it fails to add a protocol.",
        "Only the object that failed is in ``ERROR``, and it can be deleted.",
        "A failure should be visible, and do no further harm.",
    ),
    Entry(
        "start-up",
        "``octavia-api`` hangs at start-up while the Northbound database is down.",
        "Starts at once, and connects in the background.",
        "Other providers should not wait for OVN.",
    ),
    Entry(
        "rollback",
        "Carries out a call that Octavia then rolls back.",
        "Acts once Octavia has committed, and deletes the VIP ports of a rolled-back create.",
        "Traffic would change although the API had answered with an error.",
    ),
    Entry(
        "probe-times",
        "Writes a monitor's delay and timeout as they are given.",
        "Holds them between 1 and 2,147,483 seconds.",
        "At 0 OVN floods the member, and above that it marks healthy members down.",
    ),
    Entry(
        "missed-events",
        "Misses floating IPs and probe results that change while no agent runs.",
        "The agent looks at every load balancer when it starts, reconnects or takes the lock.",
        "An agent's restart should lose nothing.",
    ),
    Entry(
        "vanished-member-port",
        "Reports a monitored member whose Neutron port is deleted as ``OFFLINE``.",
        "Reports it as ``ERROR``, and probes it again if a port gets its address.",
        "``OFFLINE`` means disabled.",
    ),
    Entry(
        "unprobed-member",
        "Shows a monitored member whose port has no server as ``ONLINE``, and gives it traffic.",
        "Shows it as ``ERROR``, and parks it until it answers, unless no other member is up.",
        "No chassis probes such a port, so no verdict would come.",
    ),
    Entry(
        "other-projects",
        "Attaches a load balancer to every router of its members' subnets, and to all their "
        "networks.",
        "Keeps it off other projects' routers and networks where a VIP's address leads elsewhere. "
        "Attaches it to routers with a static route to a VIP.",
        "A tenant could capture another's traffic by its choice of VIP.",
    ),
    Entry(
        "foreign-probes",
        "Probes any port that has a member's address.",
        "Probes only the load balancer's own project's, unless the operator allows more.",
        "Probes pass security groups, and a neighbour's monitor could set their timing.",
    ),
    Entry(
        "lost-vip-port",
        "Goes on answering at the address of a deleted VIP port.",
        "Shows ``ERROR``, and stops answering there once another port has the address.",
        "A server that is given the address would lose its traffic.",
    ),
    Entry(
        "limits",
        "Accepts a load balancer of any size.",
        "Refuses a call that would exceed a limit on members or backends.",
        "One large load balancer delays every project's failovers.",
    ),
    Entry(
        "shared-probe-port",
        "Has one probe port on a subnet for all projects, and does not notice its deletion.",
        "Has one for each project, and replaces it.",
        "It used a bystander's quota, and a server that got its address was cut off.",
    ),
    Entry(
        "ipv6-hashing",
        "Hashes on IPv4 fields only.",
        "Adds ``ipv6_src`` and ``ipv6_dst`` where OVN has them (25.03 and later).",
        "With ``SOURCE_IP``, all IPv6 clients went to one member.",
    ),
    Entry(
        "embedded-l7",
        "Accepts and ignores L7 policies in a single-call create.",
        "Refuses them with a 501, as both do for a policy by itself.",
        "They stayed pending and had no effect.",
    ),
    Entry(
        "no-effect",
        "Accepts and ignores ``vip_sg_ids``, QoS policies, ``connection_limit``, short time-outs, "
        "pool TLS and the like.",
        "Refuses them with a 501 that says what to do instead. The test turns this off.",
        "A tenant would believe in a filter, a limit or encryption that is not there.",
    ),
    Entry(
        "tcp-monitors",
        "Probes a UDP pool with UDP whatever its monitor's type, and an SCTP pool not at all.",
        "A ``TCP`` monitor probes with TCP.",
        "A UDP probe passes if the host is silent.",
    ),
    Entry(
        "deletions",
        "Refuses to delete a member without a subnet whose address is not in the VIP's.",
        "Deletes whatever exists.",
        "A single-call create had admitted such members.",
    ),
    Entry(
        "user-port-address",
        "On a supplied VIP port with several addresses, takes the first.",
        "Takes the one that was asked for.",
        "The VIP should be the requested one.",
    ),
    Entry(
        "dead-hosts",
        "Leaves the members of a crashed or removed compute host ONLINE, with their share of the "
        "traffic.",
        "Shows them in ERROR, and parks them.",
        "Only their own host probes them, so their last verdict stays.",
    ),
    Entry(
        "member-floating-ips",
        "Centralises a member's floating IP on member creation only, and stops at the first "
        "member without one.",
        "Does so for batches too, and for every member. From OVN 23.09, also when the VIP has "
        "no floating IP.",
        "With distributed floating IPs, replies would bypass the load balancer, or the member's "
        "own address would stop answering.",
    ),
    Entry(
        "sync",
        "Sync mixes the protocols of a load balancer, empties each pool before refilling it, "
        "and removes nothing.",
        "Sync writes only the difference, in one transaction for each load balancer.",
        "It should be safe on a live cloud.",
    ),
    Entry(
        "moved-members",
        "Is not known to check the subnet of a member that a batch repeats.",
        "Refuses a batch that moves a member to a further subnet of another project.",
        "Octavia checks only new members' subnets.",
    ),
    Entry(
        "flavors",
        "Answers 501 to a flavor profile, and to the lists of capabilities.",
        "Takes flavors whose keys are the optional features, and lists those keys.",
        "Ansible's module needs a flavor, and a feature can be offered without imposing it.",
    ),
    Entry(
        "socket-paths",
        "Ignores ``[driver_agent] *_socket_path``.",
        "Honours them.",
        "Octavia listens there.",
    ),
)
