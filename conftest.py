import contextlib
import json
import os
import tempfile
import time
from pathlib import Path

import hypothesis
import jax
import pytest

# The suite's time is nearly all compilation. The benchmarks run the optimised code.
jax.config.update("jax_disable_most_optimizations", True)
if jax.__version_info__ < (0, 11):
    os.environ["XLA_FLAGS"] = (
        os.environ.get("XLA_FLAGS", "") + " --xla_cpu_use_fusion_emitters=false"
    )

# Workers share one GPU, where there is one.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

# Modules and workers share many programs, so each is compiled once a run.
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    _CACHE = tempfile.TemporaryDirectory(prefix="jdeconv-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _CACHE.name
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

# These only export functions, whose examples run where they are defined.
collect_ignore = [f"jdeconv/{name}.py" for name in ("__init__", "berkson", "criteria", "noise")]

hypothesis.settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20)
hypothesis.settings.load_profile("quick")


def pytest_runtest_setup():
    if time.time() > float(os.environ.get("JDECONV_TEST_DEADLINE", "inf")):
        pytest.skip("Out of time on this machine. CI_MINUTES=999 .ci/run runs every test.")


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def strict():
    """The settings with which a careful user looks for faults in a model."""
    with jax.numpy_rank_promotion("raise"), jax.numpy_dtype_promotion("strict"), jax.debug_nans():
        yield


@pytest.fixture
def optimise():
    """Call it to compile as users do, or where programs take longer to run than to compile."""
    yield lambda: jax.config.update("jax_disable_most_optimizations", False)
    jax.config.update("jax_disable_most_optimizations", True)


@pytest.fixture(scope="session")
def shared():
    """The folder of reference cases and real data, which is not part of the project."""
    folder = os.environ.get("JDECONV_REFERENCE_DIR")
    if not folder:
        pytest.skip("JDECONV_REFERENCE_DIR is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def cases(shared):
    """A function from a file pattern to the matching reference cases, by name."""

    def load(pattern):
        files = sorted((shared / "reference").glob(f"{pattern}.json"))
        assert files
        return {file.stem: json.loads(file.read_text()) for file in files}

    return load


@pytest.fixture
def compilations():
    """A context manager whose list gains an entry for each program that XLA compiles."""

    @contextlib.contextmanager
    def count():
        seen = []

        def listen(event, _, **details):
            if event.endswith("backend_compile_duration"):
                seen.append(details.get("fun_name"))

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            yield seen
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)

    return count


@pytest.fixture(autouse=True, scope="module")
def _release_programs():
    """Each compiled program holds memory maps, and the system limits their number."""
    yield
    jax.clear_caches()
