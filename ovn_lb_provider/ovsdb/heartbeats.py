"""Sending heartbeats to the chassis, through the Northbound database.

A *heartbeat* is an increment of ``nb_cfg``. ``ovn-northd`` passes the number on to the Southbound
database, and every live chassis answers by copying it. Neutron sends heartbeats too, and judges its
agents by the answers.
"""

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.tables import GLOBAL

# An option of NB_Global. From OVN 25.09, "false" stops all answers, and a heartbeat would then make
# Neutron take its agents for dead.
ANSWERS_OPTION = "enable_chassis_nb_cfg_update"


def are_switched_off(nb: Northbound) -> bool:
    """Whether the operator has told the chassis not to answer heartbeats."""
    with nb.reading(stale=True):
        return any(
            x.options.get(ANSWERS_OPTION, "").lower() == "false" for x in nb.rows(GLOBAL).values()
        )


def northd_pass(nb: Northbound, number: int, deadline: Deadline) -> float | None:
    """Return the seconds that ``ovn-northd`` took to pass heartbeat ``number`` on.

    Returns 0 if it has not recorded that yet, and None if ``number`` is no longer the latest
    heartbeat.
    """
    columns = ["nb_cfg", "sb_cfg", "nb_cfg_timestamp", "sb_cfg_timestamp"]
    for row in nb.select(GLOBAL, [[]], columns, deadline):
        if row["nb_cfg"] == number:
            milliseconds = row["sb_cfg_timestamp"] - row["nb_cfg_timestamp"]
            return max(0, milliseconds) / 1000 if row["sb_cfg"] == number else 0
    return None


def send(nb: Northbound, last: int, deadline: Deadline) -> None:
    """Send the heartbeat that follows number ``last``.

    Does nothing if somebody else has sent one since, or if the answers are switched off.
    """
    where = [["nb_cfg", "==", last], ["options", "excludes", ["map", [[ANSWERS_OPTION, "false"]]]]]
    raised = {"op": "mutate", "table": GLOBAL, "where": where, "mutations": [["nb_cfg", "+=", 1]]}
    nb.transact([raised], deadline)
