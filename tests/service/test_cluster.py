import os
import signal
import subprocess

import pytest

from benchmarks.workloads import jet_log
from posto_stream import Monitor, load_model
from tests.servers import eventually
from tests.service.running import jet_model, jet_payloads, service_inside
from tests.transports import in_event_loop

distributed = pytest.importorskip("distributed")

NAMES = [f"jet-{number}" for number in range(6)]


def interleaved(count):
    logs = [jet_payloads(count, name, seed=seed) for seed, name in enumerate(NAMES)]
    return [payload for moment in zip(*logs, strict=True) for payload in moment]


def assert_as_in_one_process(live, folder, count):
    model = load_model(jet_model(folder))
    for seed, name in enumerate(NAMES):
        monitor = Monitor(model, seed=3, stream=name)
        alone = [monitor.push(record).to_dict() for record in jet_log(count, seed=seed, stream=name)]
        assert live.of("verdict", stream=name) == alone


@in_event_loop
async def test_verdicts_are_the_same_when_one_of_our_workers_is_killed(tmp_path, monkeypatch):
    monkeypatch.setattr("posto_stream.service.pipeline.CHECKPOINT_EVERY", 70)
    payloads = interleaved(400)
    async with service_inside(tmp_path, workers=2, seed=3, limits={"shed": False}) as live:
        live.send(*payloads[:600])
        await eventually(lambda: live.pipeline.records == 600, 80)
        victim = next(iter((await distributed.get_client().run(os.getpid)).values()))
        live.send(*payloads[600:])
        await eventually(lambda: live.pipeline.records > 600)
        os.kill(victim, signal.SIGKILL)
        await eventually(
            lambda: live.pipeline.records >= 2400 and live.of("status", status="worker_lost"), 60
        )
    assert len(live.of("status", status="recovering", now="UNKNOWN")) == 3
    assert_as_in_one_process(live, tmp_path, 400)


@in_event_loop
async def test_streams_spread_to_a_worker_that_joins_a_cluster_over_tls(tmp_path):
    if subprocess.run(["sh", "-c", "command -v openssl"], capture_output=True).returncode:
        pytest.skip("openssl is not installed")
    key, cert = str(tmp_path / "key.pem"), str(tmp_path / "cert.pem")
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=dask -days 1"
    subprocess.run([*request.split(), "-keyout", key, "-out", cert], check=True, capture_output=True)
    files = {
        f"tls_{role}_{part}": path
        for role in ("scheduler", "worker")
        for part, path in (("cert", cert), ("key", key))
    }
    security = distributed.Security(tls_ca_file=cert, require_encryption=True, **files)
    local = {"host": "127.0.0.1", "protocol": "tls", "security": security, "dashboard_address": "127.0.0.1:0"}
    payloads, keys = interleaved(150), {"dask": {"ca_file": cert, "cert_file": cert, "key_file": key}}
    async with (
        distributed.Scheduler(port=0, dashboard=False, **local) as scheduler,
        distributed.Worker(scheduler.address, nthreads=1, **local),
        service_inside(tmp_path, scheduler=scheduler.address, seed=3, limits={"shed": False}, **keys) as live,
    ):
        live.send(*payloads[:300])
        await eventually(lambda: live.pipeline.records == 300, 80)
        async with distributed.Worker(scheduler.address, nthreads=1, **local) as late:
            live.send(*payloads[300:600])
            # Dask lists an actor as None while it is being made.
            actors = late.state.actors
            await eventually(lambda: [len(shard._lanes) for shard in actors.values() if shard] == [3])
            live.send(*payloads[600:])
            await eventually(lambda: live.pipeline.records >= 900)
    assert_as_in_one_process(live, tmp_path, 150)
