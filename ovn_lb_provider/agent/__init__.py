"""The provider agent, which runs inside octavia-driver-agent."""

from ovn_lb_provider.agent.main import run

__all__ = ["run"]
