import gc

import pytest


@pytest.fixture(scope="session", autouse=True)
def _quick_collections():
    """Loading a model collects garbage, and each collection would walk every imported library."""
    gc.collect()
    gc.freeze()
