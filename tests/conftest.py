import os

import pytest
from hypothesis import HealthCheck, settings

import chiptrial  # noqa: F401  (switches telemetry off before any dependency is imported)
from support.extras import why_missing

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")

# A developer's own servers must not receive test runs.
for name in ("MLFLOW_TRACKING_URI", "PREFECT_API_URL"):
    os.environ.pop(name, None)
os.environ["AWS_EC2_METADATA_DISABLED"] = "true"


def pytest_runtest_setup(item):
    for marker in item.iter_markers("extra"):
        if reason := why_missing(*marker.args):
            pytest.skip(reason)


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    from support.language_models import tiny_llama

    return tiny_llama(tmp_path_factory.mktemp("llama"))
