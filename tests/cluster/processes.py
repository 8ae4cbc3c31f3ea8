"""A standalone Flink and a Kafka broker, as processes on loopback."""

import itertools
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import confluent_kafka
import httpx
import yaml
from confluent_kafka.admin import AdminClient, NewTopic

from flink_memory.flink import connector

KAFKA_VERSION = "4.1.0"
#: These JVMs live for minutes, so starting quickly matters more than running quickly.
QUICK_JVM = "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC"
ENVIRONMENT = {name: value for name, value in os.environ.items() if not name.startswith("FLINK_")} | {
    "JVM_ARGS": QUICK_JVM,
    **{name: os.environ[name] for name in [connector.VARIABLE] if name in os.environ},
}


#: Each process goes through them in an order of its own.
_PORTS = itertools.cycle(random.SystemRandom().sample(range(20_000, 32_000), 12_000))


def until(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition did not come true in time"
        time.sleep(0.2)
    return result


def free_port():
    """One below those that the system hands out, since any connection could take such a one meanwhile."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", next(_PORTS)))
            return probe.getsockname()[1]


def command(*arguments, **variables):
    """Runs `flink-memory`."""
    line = [sys.executable, "-m", "flink_memory", *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=240, env=ENVIRONMENT | variables)


def spawn(line, log, **variables):
    with open(log, "ab") as output:
        return subprocess.Popen(line, stdout=output, stderr=output, env=ENVIRONMENT | variables)


def kill(process):
    process.kill()
    process.wait()


class Flink:
    """Made by `prepare-cluster`, and started by Flink's own scripts. `more` goes into its config.yaml."""

    def __init__(self, home, slots=2, more=(), start=True):
        self.home = home
        prepared = command("prepare-cluster", home, "--slots", slots)
        assert prepared.returncode == 0, prepared.stderr
        config = home / "conf" / "config.yaml"
        settings = yaml.safe_load(config.read_text()) | {
            "rest.port": free_port(),
            "jobmanager.rpc.port": free_port(),
            "heartbeat.interval": "1 s",
            "metrics.fetcher.update-interval": "200 ms",
            # No metrics are fetched while a request to a killed TaskManager is open: by default, 10 minutes.
            "web.timeout": "30 s",
            # After this time, by default 5 minutes, a job fails at once if there is no TaskManager.
            "resourcemanager.standalone.start-up-time": "2 h",
            "web.refresh-interval": "100 ms",
            "io.tmp.dirs": str(home / "log"),
            "web.tmpdir": str(home / "log"),
        }
        config.write_text(yaml.safe_dump(settings | dict(more), width=sys.maxsize))
        self.address = f"127.0.0.1:{settings['rest.port']}"
        self.workers = []
        self._manager = self._start("jobmanager") if start else None

    def _start(self, role, *arguments, **variables):
        line = [self.home / "bin" / f"{role}.sh", "start-foreground", *arguments]
        return spawn(line, self.home / f"{role}.out", **variables)

    def start_application(self, entry_class, *arguments, **variables):
        """In place of the JobManager, one that runs a single program."""
        self.close()
        self._manager = self._start("standalone-job", "--job-classname", entry_class, *arguments, **variables)

    def restart_manager(self):
        """Kills the JobManager. The new one knows of no job."""
        kill(self._manager)
        self._manager = self._start("jobmanager")

    def get(self, path, **parameters):
        return httpx.get(
            f"http://{self.address}{path}", params=parameters, timeout=60, trust_env=False
        ).json()

    def send(self, method, path, body=None):
        url = f"http://{self.address}{path}"
        return httpx.request(method, url, json=body, timeout=60, trust_env=False).raise_for_status()

    def resize(self, count, **variables):
        """Until exactly this many TaskManagers have registered."""
        while len(self.workers) > count:
            kill(self.workers.pop())
        if len(self.workers) < count and self._registered():
            until(lambda: self._registered() == len(self.workers))
        while len(self.workers) < count:
            self.workers.append(self._start("taskmanager", **variables))
        until(lambda: self._registered() == count)

    def _registered(self):
        try:
            return self.get("/overview").get("taskmanagers")
        except httpx.TransportError:
            assert self._manager.poll() is None, [log.read_text() for log in self.home.glob("*job*.out")]
            return None

    def cancel_all(self):
        def live():
            jobs = self.get("/jobs")["jobs"]
            return [job["id"] for job in jobs if job["status"] not in ("FINISHED", "FAILED", "CANCELED")]

        for job in live():
            self.send("PATCH", f"/jobs/{job}")
        until(lambda: not live())

    def cli(self, *arguments):
        """Runs Flink's own `flink`."""
        line = [self.home / "bin" / "flink", *map(str, arguments)]
        return subprocess.run(line, capture_output=True, text=True, timeout=240, env=ENVIRONMENT)

    def close(self):
        for process in filter(None, (*self.workers, self._manager)):
            kill(process)
        self.workers.clear()


class Broker:
    """One KRaft node. Clients must log in, by SASL/PLAIN."""

    JAAS = (
        'org.apache.kafka.common.security.plain.PlainLoginModule required username="ada" password="sesame";'
    )
    #: That of a second user, `bo`.
    ODD_PASSWORD = r"""a"b\n'c $0;"""
    #: As a job file gives them.
    PROPERTIES = (
        ("security.protocol", "SASL_PLAINTEXT"),
        ("sasl.mechanism", "PLAIN"),
        ("sasl.jaas.config", JAAS),
    )

    def __init__(self, folder):
        self.address, controller = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
        # It is escaped for JAAS, and again for the file.
        odd = json.dumps(self.ODD_PASSWORD).replace("\\", "\\\\")
        users = f'{self.JAAS[:-1]} user_ada="sesame" user_bo={odd};'
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "controller.quorum.voters": f"1@{controller}",
            "controller.listener.names": "CONTROLLER",
            "listeners": f"CLIENT://{self.address},CONTROLLER://{controller}",
            "listener.security.protocol.map": "CLIENT:SASL_PLAINTEXT,CONTROLLER:PLAINTEXT",
            "inter.broker.listener.name": "CLIENT",
            "sasl.enabled.mechanisms": "PLAIN",
            "sasl.mechanism.inter.broker.protocol": "PLAIN",
            "listener.name.client.plain.sasl.jaas.config": users,
            "log.dirs": folder / "data",
            "auto.create.topics.enable": "false",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "transaction.abort.timed.out.transaction.cleanup.interval.ms": 500,
        }
        config = folder / "server.properties"
        config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        java = ["java", *QUICK_JVM.split(), "-Xmx512m", "-cp", f"{broker_jars()}/*"]
        formatting = ["kafka.tools.StorageTool", "format", "-t", "A" * 21 + "Q", "-c", config]
        subprocess.run([*java, *formatting], check=True, capture_output=True)
        self._process = spawn([*java, "kafka.Kafka", config], folder / "broker.out")
        self._client = {
            "bootstrap.servers": self.address,
            "security.protocol": "SASL_PLAINTEXT",
            "sasl.mechanism": "PLAIN",
            "sasl.username": "ada",
            "sasl.password": "sesame",
            "enable.metrics.push": False,
            "log_level": 0,
        }

    def topic(self, partitions=3, config=()):
        name, admin = uuid.uuid4().hex, AdminClient(self._client)
        topic = NewTopic(name, partitions, 1, config=dict(config))
        admin.create_topics([topic], request_timeout=120)[name].result()
        return name

    def endpoint(self, **settings):
        """The `kafka:` of a job file."""
        return {"kafka": {"bootstrap-servers": self.address, "properties": dict(self.PROPERTIES), **settings}}

    def write(self, topic, messages, partition=-1, timestamp=0):
        """A dict goes as JSON, to its user's partition. The timestamp 0 stands for now."""
        producer = confluent_kafka.Producer(
            self._client | {"enable.idempotence": True, "message.max.bytes": 1 << 21}
        )
        for message in messages:
            if isinstance(message, dict):
                producer.produce(
                    topic, json.dumps(message), str(message["user"]), partition, timestamp=timestamp
                )
            else:
                producer.produce(topic, message, None, partition, timestamp=timestamp)
        assert producer.flush(60) == 0

    def fence(self, transactional_id):
        """Takes an id over, which aborts its open transaction."""
        confluent_kafka.Producer(self._client | {"transactional.id": transactional_id}).init_transactions(60)

    def read(self, topic, isolation="read_committed"):
        """Every message that is there now."""
        settings = {"group.id": "tests", "isolation.level": isolation, "enable.partition.eof": True}
        consumer = confluent_kafka.Consumer(self._client | settings | {"enable.auto.commit": False})
        try:
            unfinished = set(consumer.list_topics(topic, 60).topics[topic].partitions)
            start = confluent_kafka.OFFSET_BEGINNING
            consumer.assign([confluent_kafka.TopicPartition(topic, number, start) for number in unfinished])
            messages = []
            while unfinished:
                message = consumer.poll(60)
                if message.error():
                    assert message.error().code() == confluent_kafka.KafkaError._PARTITION_EOF
                    unfinished.discard(message.partition())
                else:
                    messages.append(message)
            return messages
        finally:
            consumer.close()

    def close(self):
        kill(self._process)


def maven_jar(artifact):
    """Fetched once."""
    folder = connector.cache() / f"test-{artifact.replace(':', '-')}"
    if not any(folder.glob("*.jar")):
        copy = [f"{connector.MAVEN_PLUGIN}:copy", f"-Dartifact={artifact}", f"-DoutputDirectory={folder}"]
        subprocess.run(["mvn", "-q", "-B", *copy], check=True)
    return next(folder.glob("*.jar"))


def broker_jars():
    """Fetched by Maven, once."""
    jars = connector.cache() / f"test-broker-{KAFKA_VERSION}"
    if not jars.is_dir():
        project = jars.with_name(f"{jars.name}-{os.getpid()}")
        project.mkdir(parents=True)
        Path(project, "pom.xml").write_text(
            "<project><modelVersion>4.0.0</modelVersion><groupId>tests</groupId><artifactId>broker</artifactId>"
            "<version>0</version><dependencies><dependency><groupId>org.apache.kafka</groupId>"
            f"<artifactId>kafka_2.13</artifactId><version>{KAFKA_VERSION}</version>"
            "</dependency></dependencies></project>"
        )
        goal = f"{connector.MAVEN_PLUGIN}:copy-dependencies"
        subprocess.run(["mvn", "-q", "-B", goal, "-DoutputDirectory=jars"], cwd=project, check=True)
        (project / "jars").replace(jars)
        shutil.rmtree(project)
    return jars
