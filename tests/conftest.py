import os

import pytest
from hypothesis import settings

from support import ROOT, make_table, snugfit

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")
os.environ.setdefault("SNUGFIT_KERNELS", str(ROOT / ".pytest_cache" / "kernels"))
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(scope="session", autouse=True)
def _own_cache_and_compiled_kernels(tmp_path_factory):
    os.environ["SNUGFIT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    snugfit("doctor")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty folder of caches, for one test alone."""
    monkeypatch.setenv("SNUGFIT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def table(tmp_path_factory):
    path = tmp_path_factory.mktemp("table") / "train.csv"
    make_table(1500).to_csv(path, index=False)
    return path


@pytest.fixture(scope="session")
def run(table):
    """A finished run with every trainer, on numbers, categories, dates and text. Tests only read it."""
    out = table.parent / "run"
    snugfit("train", table, "--label", "outcome", "--trials", 5, "--max-mem", "512M", "--out", out)
    return out
