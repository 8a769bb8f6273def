"""The Northbound side of a roll call: raising ``nb_cfg``, which every chassis then copies."""

from ovn_lb_provider.deadline import Deadline
from ovn_lb_provider.ovsdb.northbound import Northbound
from ovn_lb_provider.ovsdb.tables import GLOBAL

# From OVN 25.09, "false" stops all answers. A call then makes Neutron take its agents for dead.
SWITCH = "enable_chassis_nb_cfg_update"


def are_switched_off(nb: Northbound) -> bool:
    with nb.reading(stale=True):
        return any(x.options.get(SWITCH, "").lower() == "false" for x in nb.rows(GLOBAL).values())


def northd_pass(nb: Northbound, number: int, deadline: Deadline) -> float | None:
    """The seconds that ``ovn-northd`` took to pass this call on. None if a later one is waiting."""
    columns = ["nb_cfg", "sb_cfg", "nb_cfg_timestamp", "sb_cfg_timestamp"]
    for row in nb.select(GLOBAL, [[]], columns, deadline):
        if row["nb_cfg"] == number:
            milliseconds = row["sb_cfg_timestamp"] - row["nb_cfg_timestamp"]
            return max(0, milliseconds) / 1000 if row["sb_cfg"] == number else 0
    return None


def call(nb: Northbound, last: int, deadline: Deadline) -> None:
    """Does nothing if somebody else has called since ``last``, or has switched the answers off."""
    where = [["nb_cfg", "==", last], ["options", "excludes", ["map", [[SWITCH, "false"]]]]]
    raised = {"op": "mutate", "table": GLOBAL, "where": where, "mutations": [["nb_cfg", "+=", 1]]}
    nb.transact([raised], deadline)
