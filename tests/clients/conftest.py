from tests.e2e.conftest import admin, cloud, shared_world, world

__all__ = ["admin", "cloud", "shared_world", "world"]
