from asset_lib.testing.warehouse import Warehouse, day, days

__all__ = ["Warehouse", "day", "days"]
