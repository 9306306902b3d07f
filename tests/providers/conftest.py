import contextlib
import tempfile
from pathlib import Path

import pytest

from tests.providers.support import Emulated, FakeRedfish


@pytest.fixture(params=["redfish", pytest.param("ipmi", marks=pytest.mark.ipmi)])
def emulated(request):
    # Not pytest's own folder, whose name ipmi_sim's shell might trip on.
    with tempfile.TemporaryDirectory() as folder, contextlib.closing(Emulated(request.param, Path(folder))) as made:
        yield made


@pytest.fixture
def fake(tmp_path):
    with contextlib.closing(FakeRedfish(tmp_path)) as server:
        yield server
