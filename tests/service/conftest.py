import threading

import pytest

from posto_stream.service.jobs import Recipe


@pytest.fixture
def compiling(monkeypatch):
    """Holds up the kernels' loading, as a first compilation would, until it is set."""
    done, monitor = threading.Event(), Recipe.monitor

    def slow(recipe, model, stream):
        assert done.wait(60)
        return monitor(recipe, model, stream)

    monkeypatch.setattr(Recipe, "monitor", slow)
    yield done
    done.set()
