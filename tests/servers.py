"""Real servers for tests and benchmarks. Each is a context manager and listens on loopback only."""

import asyncio
import getpass
import json
import select
import shutil
import socket
import subprocess
import threading
import time
import urllib.error
import urllib.parse
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from paho.mqtt import client as paho

LOOPBACK = "127.0.0.1"


def find_program(*names):
    found = (shutil.which(name) or shutil.which(name, path="/usr/sbin:/usr/local/sbin") for name in names)
    return next(filter(None, found), None)


MOSQUITTO = find_program("mosquitto")
PROMETHEUS = find_program("prometheus")
PROMTOOL = find_program("promtool")
ALERTMANAGER = find_program("prometheus-alertmanager", "alertmanager")

needs_mosquitto = pytest.mark.skipif(not MOSQUITTO, reason="mosquitto is not installed")
needs_prometheus = pytest.mark.skipif(not (PROMETHEUS and PROMTOOL), reason="Prometheus is not installed")
needs_alertmanager = pytest.mark.skipif(not ALERTMANAGER, reason="Alertmanager is not installed")


def free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, seconds=30, every=0.02):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {seconds} s"
        time.sleep(every)
    return value


async def eventually(condition, seconds=30):
    """`wait_until` that lets the event loop run."""
    async with asyncio.timeout(seconds):
        while not (value := condition()):
            await asyncio.sleep(0.01)
    return value


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


def http_get(port, path):
    """The status and text of a response; status 0 if nothing listens."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://{LOOPBACK}:{port}{path}", timeout=20) as response:
            return response.status, response.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, error.read().decode()
    except OSError:
        return 0, ""


class Server:
    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *exception):
        self.stop()

    def restart(self):
        self.stop()
        self.start()


class Program(Server):
    def __init__(self, folder):
        self.port = free_port()
        self.folder = Path(folder) / f"{type(self).__name__.lower()}-{self.port}"
        self.folder.mkdir(parents=True)
        self.process = None

    def start(self):
        log = self.folder / "log"
        with log.open("a") as output:
            self.process = subprocess.Popen(self.command(), stdout=output, stderr=output, cwd=self.folder)
        try:
            wait_until(lambda: self.process.poll() is not None or self.ready())
            assert self.process.poll() is None, log.read_text()
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def ready(self):
        return http_get(self.port, "/-/ready")[0] == 200


class Mosquitto(Program):
    """It keeps sessions and messages over `restart`. Keywords add or replace lines of its configuration."""

    def __init__(self, folder, **settings):
        super().__init__(folder)
        self.settings = {
            "user": getpass.getuser(),
            "listener": f"{self.port} {LOOPBACK}",
            "allow_anonymous": "true",
            "set_tcp_nodelay": "true",
            "max_queued_messages": 0,
            "persistence": "true",
            "persistence_location": f"{self.folder}/",
        } | settings

    def command(self):
        (self.folder / "mosquitto.conf").write_text("".join(f"{k} {v}\n" for k, v in self.settings.items()))
        return [MOSQUITTO, "-c", "mosquitto.conf"]

    def ready(self):
        return listening(self.port)

    def url(self, topic):
        return f"mqtt://{LOOPBACK}:{self.port}/{topic}"


class InProcessBroker(Server):
    """amqtt on a thread: slow, MQTT 3.1.1 only, and it forgets everything on `restart`."""

    url = Mosquitto.url

    def __init__(self, folder=None):
        self.port = free_port()

    def start(self):
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=lambda: asyncio.run(self.serve()), daemon=True)
        self.thread.start()
        wait_until(lambda: listening(self.port))

    def stop(self):
        self.stopping.set()
        self.thread.join(10)

    async def serve(self):
        from amqtt.broker import Broker

        listeners = {"default": {"type": "tcp", "bind": f"{LOOPBACK}:{self.port}"}}
        plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
        broker = Broker({"listeners": listeners, "plugins": plugins})
        await broker.start()
        await eventually(self.stopping.is_set, None)
        with suppress(TimeoutError):
            await asyncio.wait_for(broker.shutdown(), 3)


Broker = Mosquitto if MOSQUITTO else InProcessBroker


class Subscriber(Server):
    """An independent MQTT client. `messages` fills with paho's messages."""

    def __init__(self, broker, topic=None):
        self.messages, self.port, self.ready = [], broker.port, threading.Event()
        self.client = client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        client.max_inflight_messages = 500
        client.reconnect_delay_set(0.05, 0.2)
        client.on_connect = lambda *_: client.subscribe(topic, 1) if topic else self.ready.set()
        client.on_subscribe = lambda *_: self.ready.set()
        client.on_message = lambda _, __, message: self.messages.append(message)

    def start(self):
        self.client.connect(LOOPBACK, self.port)
        self.client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.client.loop_start()
        assert self.ready.wait(30)

    def stop(self):
        self.client.disconnect()
        self.client.loop_stop()

    def events(self, kind):
        decoded = [json.loads(message.payload) for message in list(self.messages)]
        return [event for event in decoded if event["type"] == kind]


def publish(broker, topic, payloads, qos=1, retain=False):
    """Return once the broker has them all."""
    with Subscriber(broker) as sender:
        for receipt in [sender.client.publish(topic, payload, qos, retain) for payload in payloads]:
            receipt.wait_for_publish(60)
            assert receipt.is_published()


class Relay(Server):
    """A TCP relay to a local port that can stop passing bytes without closing anything."""

    def __init__(self, target_port):
        self.target_port = target_port
        self.listener = socket.create_server((LOOPBACK, 0))
        self.port = self.listener.getsockname()[1]
        self.flowing, self.stopped = threading.Event(), threading.Event()
        self.era = self.connections = 0
        self.hanging_up = False

    def start(self):
        self.flowing.set()
        threading.Thread(target=self.accept, daemon=True).start()

    def stop(self):
        self.stopped.set()

    def stall(self):
        self.flowing.clear()

    def hang_up(self):
        """Close every connection at once, as a proxy does whose server is away."""
        self.hanging_up = True

    def resume(self):
        self.hanging_up = False
        self.flowing.set()

    def abandon(self):
        """The present connections go dead for good, as when a NAT forgets them. New ones work."""
        self.era += 1

    def accept(self):
        with self.listener:
            while not self.stopped.is_set():
                if select.select([self.listener], [], [], 0.05)[0]:
                    threading.Thread(target=self.carry, args=self.listener.accept()[:1], daemon=True).start()

    def carry(self, near):
        era = self.era
        self.connections += 1
        with near, suppress(OSError), socket.create_connection((LOOPBACK, self.target_port)) as far:
            while not self.stopped.is_set() and not self.hanging_up:
                readable = select.select([near, far], [], [], 0.05)[0]
                if not self.flowing.is_set() or era != self.era:
                    time.sleep(0.02)
                    continue
                for end in readable:
                    if not (data := end.recv(65536)):
                        return
                    (far if end is near else near).sendall(data)


class Prometheus(Program):
    def __init__(self, folder, configuration):
        super().__init__(folder)
        (self.folder / "prometheus.yml").write_text(json.dumps(configuration))

    def command(self):
        return [
            PROMETHEUS,
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address={LOOPBACK}:{self.port}",
        ]

    def query(self, expression):
        status, text = http_get(self.port, "/api/v1/query?" + urllib.parse.urlencode({"query": expression}))
        assert status == 200, f"{expression}: {text}"
        return json.loads(text)["data"]["result"]


class Alertmanager(Program):
    def __init__(self, folder, configuration):
        super().__init__(folder)
        (self.folder / "alertmanager.yml").write_text(json.dumps(configuration))

    def command(self):
        return [
            ALERTMANAGER,
            "--config.file=alertmanager.yml",
            "--storage.path=data",
            f"--web.listen-address={LOOPBACK}:{self.port}",
            "--cluster.listen-address=",  # no cluster, and so no port for one
        ]


class Webhook(Server):
    """Receives Alertmanager's notifications. `alerts` fills with their alerts."""

    def start(self):
        alerts = self.alerts = []

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                alerts.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
                self.send_response(200)
                self.end_headers()

            def log_message(self, *arguments):
                pass

        self.server = ThreadingHTTPServer((LOOPBACK, 0), Handler)
        self.url = f"http://{LOOPBACK}:{self.server.server_port}/"
        threading.Thread(target=self.server.serve_forever, args=[0.05], daemon=True).start()

    def stop(self):
        self.server.shutdown()
        self.server.server_close()
