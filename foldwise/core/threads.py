"""Keeps the linear algebra of narrow designs on one thread.

NumPy and SciPy each have a pool of threads, which spin while they wait. Over many small matrices they
cost more time than they save.
"""

from contextlib import AbstractContextManager, nullcontext
from functools import cache

import scipy.linalg  # noqa: F401 (a pool must be loaded before it can be found)
from threadpoolctl import ThreadpoolController

MOST_TERMS_FOR_ONE_THREAD = 150


@cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


def threads_for(terms: float) -> AbstractContextManager[object]:
    return _pools().limit(limits=1, user_api="blas") if terms <= MOST_TERMS_FOR_ONE_THREAD else nullcontext()
