import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_folder():
    """The folder of public data sets, which is not part of the project."""
    if not os.environ.get("FASTDISC_DATA"):
        pytest.skip("FASTDISC_DATA does not name a folder of public data sets")
    return Path(os.environ["FASTDISC_DATA"])
