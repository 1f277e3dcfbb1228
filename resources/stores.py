"""The one Dagster resource that foldwise's assets take, under the key `foldwise`."""

from foldwise.resources.home import Home
from foldwise.resources.tracking.registry import Registry
from foldwise.resources.tracking.store import MlflowStore
from foldwise.resources.tracking.tracker import Tracker
from foldwise.resources.warehouse import Warehouse


class Stores:
    """The home, warehouse, tracker and registry that the assets use."""

    def __init__(self, warehouse: Warehouse, store: MlflowStore) -> None:
        self.home = warehouse.home
        self.warehouse = warehouse
        self.tracker = Tracker(store)
        self.registry = Registry(store)

    @classmethod
    def of(cls, home: Home) -> "Stores":
        return cls(Warehouse(home), MlflowStore(home))
