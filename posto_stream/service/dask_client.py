"""A Dask client, for workers of our own or for an existing scheduler."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path
from typing import Any

from posto_stream.errors import InputError, import_extra
from posto_stream.service.config import Config

CONNECT_SECONDS = 10

_OWN_WORKERS = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,  # it makes each pool a new mapping
    "distributed.admin.tick.interval": "500ms",
    "distributed.scheduler.dashboard.tasks.task-stream-length": 0,
}
# Ctrl-C reaches the whole process group, but the workers must outlast it to answer what is queued.
_IGNORE_CTRL_C = "import signal\nsignal.signal(signal.SIGINT, signal.SIG_IGN)\n"


def uses_dask(config: Config) -> bool:
    if config.workers and config.scheduler:
        raise InputError("give --workers, which starts workers here, or --scheduler, but not both")
    return bool(config.scheduler) or (config.workers or 1) > 1


@asynccontextmanager
async def dask_client(config: Config) -> AsyncIterator[Any]:
    distributed = await asyncio.to_thread(import_extra, "distributed", "dask", "--workers or --scheduler")
    import dask

    async with AsyncExitStack() as stack:
        if config.scheduler:
            _send_neighbours_along(config)
            options = {"address": config.scheduler, "security": _security(distributed, config)}
        else:
            stack.enter_context(dask.config.set(_OWN_WORKERS))
            cluster = distributed.LocalCluster(
                n_workers=config.workers,
                threads_per_worker=1,
                host="127.0.0.1",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": False},
                memory_limit=0,
                silence_logs=logging.CRITICAL,
                preload=[_IGNORE_CTRL_C],
                asynchronous=True,
            )
            options = {"address": await stack.enter_async_context(cluster), "direct_to_workers": True}
        try:
            client = distributed.Client(**options, timeout=CONNECT_SECONDS, asynchronous=True)
            await stack.enter_async_context(client)
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise InputError(f"cannot reach the Dask scheduler at {config.scheduler}: {error}") from None
        yield client


def _send_neighbours_along(config: Config) -> None:
    """Modules that a Python model imports from its own folder are no more on the workers than it is."""
    import cloudpickle

    models = filter(None, [config.model, *(rule.model for rule in config.streams)])
    folders = {Path(model.rpartition(":")[0]).resolve().parent for model in models if ".py:" in model}
    for module in list(sys.modules.values()):
        file = getattr(module, "__dict__", {}).get("__file__")
        if file and Path(file).stem == module.__name__ and Path(file).parent in folders:
            cloudpickle.register_pickle_by_value(module)


def _security(distributed: Any, config: Config) -> Any:
    files = config.dask
    given = {
        "tls_ca_file": files.ca_file,
        "tls_client_cert": files.cert_file,
        "tls_client_key": files.key_file,
    }
    if not any(given.values()):
        return None
    if not str(config.scheduler).startswith("tls://"):
        raise InputError(
            f"[dask] names TLS files, so the scheduler must be tls://..., not {config.scheduler}"
        )
    return distributed.Security(require_encryption=True, **{key: path for key, path in given.items() if path})
