from tests.e2e.conftest import admin, cloud, module_cloud, shared_world, world

__all__ = ["admin", "cloud", "module_cloud", "shared_world", "world"]
