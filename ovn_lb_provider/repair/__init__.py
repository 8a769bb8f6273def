"""Finding and mending what no call and no event announces: sync, audit, recovery, orphans."""
