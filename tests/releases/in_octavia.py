"""Load the driver as octavia-api does, and make each call that comes down the connection."""

import sys
from multiprocessing.connection import Connection

from octavia.api.drivers import driver_factory
from octavia.common import service

service.prepare_service(["octavia-api", "--config-file", sys.argv[2]])
connection = Connection(int(sys.argv[1]))
while True:
    method, arguments = connection.recv()
    connection.send(getattr(driver_factory.get_driver("ovn"), method)(*arguments))
