"""How the statistics use threads."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import TypeVar

import pyarrow as pa
import scipy.linalg  # noqa: F401 (a pool must be loaded before it can be found)
from threadpoolctl import ThreadpoolController

MOST_TERMS_FOR_ONE_THREAD = 150
MOST_CORES = 8  # More would wait for the interpreter's lock.
Item = TypeVar("Item")
Made = TypeVar("Made")


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def threads_for(terms: float) -> AbstractContextManager[object]:
    """Return a context that holds BLAS to one thread, if the model has few enough terms.

    NumPy's and SciPy's pools spin while they wait, and on small matrices cost more than they save.
    """
    return _pools().limit(limits=1, user_api="blas") if terms <= MOST_TERMS_FOR_ONE_THREAD else nullcontext()


def in_parallel(work: Callable[[Item], Made], items: Iterable[Item]) -> Iterator[Made]:
    """Yield `work(item)` for each item, computed on the cores that the process may use.

    The results keep their order, so that sums of them do not depend on the number of cores.
    """
    cores = min(pa.cpu_count(), MOST_CORES)
    if cores == 1:
        yield from map(work, items)
        return
    with ThreadPoolExecutor(cores) as pool, threads_for(0):
        pending: deque[Future[Made]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > 2 * cores:
                yield pending.popleft().result()
        yield from (future.result() for future in pending)


def prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """Yield the items, and make each next one in a background thread while the last is in use.

    A process that is held to one thread makes them in turn. No item may be None, which marks the end.
    """
    if pa.cpu_count() == 1:
        yield from items
        return
    with ThreadPoolExecutor(1) as pool:
        coming = pool.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = pool.submit(next, items, None)
            yield item
