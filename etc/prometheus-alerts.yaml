# Example alert rules for ovn-lb-provider. Scrape every driver agent; only the one that holds the
# lock reports on load balancers and members.
groups:
  - name: ovn-lb-provider
    rules:
      - alert: OvnProviderHasNoActiveAgent
        expr: (sum(ovn_lb_provider_lock_held) or vector(0)) < 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Nobody follows health, routers or floating IPs. Run octavia-ovn-status check.

      - alert: OvnProviderLostADatabase
        expr: ovn_lb_provider_database_connected == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} cannot reach the {{ $labels.database }} database."

      - alert: OvnLoadBalancerIsStuck
        # Recovery begins at 80 seconds by default, so one that keeps failing also shows here.
        expr: increase(ovn_lb_provider_recoveries_total{outcome="failed"}[10m]) > 0 or ovn_lb_provider_oldest_pending_seconds > 180
        labels:
          severity: warning
        annotations:
          summary: The agent could not finish an abandoned operation. Its log says why.

      - alert: OvnPoolHasNoLiveMember
        expr: ovn_lb_provider_pools_without_live_member > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A pool serves nobody. Run openstack loadbalancer list --operating-status ERROR.

      - alert: OvnListenerIsClosed
        expr: ovn_lb_provider_closed_listeners > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A listener's allowed_cidrs cannot be enforced. Run octavia-ovn-status check.

      - alert: OvnProberIsDead
        expr: ovn_lb_provider_probers{state="dead"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An octavia-ovn-prober has stopped. Run octavia-ovn-status check.

      - alert: OvnPoolsHaveNoProber
        expr: ovn_lb_provider_pools_without_prober > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: No prober is alive, so HTTP, HTTPS, TLS-HELLO and PING monitors notice nothing.

      - alert: OvnProviderIsFallingBehind
        expr: ovn_lb_provider_queue_depth > 100
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The agent's work is queueing up. Is Neutron slow?

      - alert: OvnDiffersFromOctavia
        expr: ovn_lb_provider_audit_differences > 0
        for: 2h
        labels:
          severity: warning
        annotations:
          summary: Run octavia-ovn-db-sync-util --dry-run to see the differences.
