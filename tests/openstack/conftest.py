import contextlib

import pytest

from tests.openstack.project import Project, shared_stack


@pytest.fixture
def project(pytestconfig, tmp_path, real_openstack):
    with contextlib.closing(Project(shared_stack(pytestconfig), tmp_path)) as made:
        yield made
