"""The provider driver, which runs inside octavia-api."""

from ovn_lb_provider.driver.provider import OvnProviderDriver

__all__ = ["OvnProviderDriver"]
