"""Load the driver as octavia-api does, and make each call that comes down the connection.

Each call runs in a transaction of Octavia's own request context, on Octavia's own tables.
"""

import sys
from multiprocessing.connection import Connection

from octavia.api.drivers import driver_factory
from octavia.common import context, service
from octavia.db import api, models
from oslo_config import cfg
from sqlalchemy import event

POOL = {"protocol": "TCP", "lb_algorithm": "SOURCE_IP_PORT", "enabled": True}
POOL |= {"provisioning_status": "ACTIVE", "operating_status": "ONLINE"}

service.prepare_service(["octavia-api", "--config-file", sys.argv[2]])
cfg.CONF.set_override("pool_timeout", None, "database")  # SQLite refuses Octavia's default
models.LoadBalancer.metadata.create_all(api.get_engine())
event.listen(api.get_engine(), "checkout", lambda c, *_: c.execute("PRAGMA foreign_keys = OFF"))
connection = Connection(int(sys.argv[1]))
request = None
while True:
    method, arguments, pools = connection.recv()
    if method == "end":
        (request.session.commit if arguments[0] else request.session.rollback)()
        request = result = None
    else:
        if not request:
            request = context.RequestContext()
            request.session.begin()
        for id, lb_id in pools:
            request.session.merge(models.Pool(id=id, load_balancer_id=lb_id, **POOL))
        request.session.flush()
        result = getattr(driver_factory.get_driver("ovn"), method)(*arguments)
    connection.send(result)
