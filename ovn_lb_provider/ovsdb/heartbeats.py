"""Sending heartbeats to the chassis, through the Northbound database.

A *heartbeat* is an increment of ``nb_cfg``. ``ovn-northd`` passes the number on to the Southbound
database, and every live chassis answers by copying it. Neutron sends heartbeats too, and judges its
agents by the answers.
"""

from typing import NamedTuple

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


class NorthdPass(NamedTuple):
    """How ``ovn-northd`` passed a heartbeat on to the Southbound database."""

    began_at: float  # by its host's clock
    seconds: float  # 0 if it has not recorded that yet
    is_latest: bool  # false if a newer heartbeat has been sent since


def northd_pass(nb: Northbound, number: int, deadline: Deadline) -> NorthdPass:
    """Return what ``NB_Global`` records of heartbeat ``number``, the last to be passed on."""
    columns = ["nb_cfg", "sb_cfg", "nb_cfg_timestamp", "sb_cfg_timestamp"]
    for row in nb.select(GLOBAL, [[]], columns, deadline):
        began, ended = row["nb_cfg_timestamp"] / 1000, row["sb_cfg_timestamp"] / 1000
        seconds = max(0, ended - began) if row["sb_cfg"] == number else 0
        return NorthdPass(began, seconds, is_latest=row["nb_cfg"] == number)
    return NorthdPass(0, 0, is_latest=False)


def send(nb: Northbound, last: int, deadline: Deadline) -> None:
    """Send the heartbeat that follows number ``last``.

    Does nothing if somebody else has sent one since, or if the answers are switched off.
    """
    where = [["nb_cfg", "==", last], ["options", "excludes", ["map", [[ANSWERS_OPTION, "false"]]]]]
    raised = {"op": "mutate", "table": GLOBAL, "where": where, "mutations": [["nb_cfg", "+=", 1]]}
    nb.transact([raised], deadline)
