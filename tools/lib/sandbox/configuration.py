"""The services' configuration files, made from the templates in etc/."""

import string

from tools.lib.sandbox import settings
from tools.lib.sandbox.settings import (
    BASE_VENV,
    DEBUG,
    ETC,
    HERE,
    INSTANCE,
    KEYSTONE,
    PASSWORD,
    RUN,
)

TEMPLATES = HERE / "etc"
SERVICE_CREDENTIALS = f"""\
auth_type = password
auth_url = {KEYSTONE}
username = service
password = {PASSWORD}
project_name = service
user_domain_id = default
project_domain_id = default
region_name = RegionOne"""


def render(name: str, public_network: str = "") -> None:
    text = string.Template((TEMPLATES / name).read_text()).substitute(
        base_venv=BASE_VENV,
        debug=DEBUG,
        features=settings.FEATURES,
        instance=INSTANCE,
        nb=settings.NB_SERVERS,
        octavia_database="octavia-database.sock" if settings.PRODUCTION else "mariadb.sock",
        password=PASSWORD,
        production=settings.PRODUCTION,
        public_network=public_network,
        run=RUN,
        sb=settings.SB_SERVERS,
        service_credentials=SERVICE_CREDENTIALS,
    )
    (ETC / name).write_text(text)


def render_all() -> None:
    for template in TEMPLATES.iterdir():
        render(template.name)
