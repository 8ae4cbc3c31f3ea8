"""Measures every system from outside: records go in on one socket, and answers out on another."""

from __future__ import annotations

import json
import operator
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from bisect import bisect
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from statistics import linear_regression, median, quantiles
from typing import Any

import psutil

from benchmarks.peers import environments, workload

#: Seconds without an answer, after which a system counts as stuck.
PATIENCE = 240
#: A saturated system has this many seconds of its own work waiting, up to this many records.
BACKLOG_SECONDS, MOST_BACKLOG = 2, 20_000
#: Time enough for a checkpoint to empty the journal.
COMMIT_SECONDS = 3
_TICK = 0.005


class BenchmarkError(Exception):
    """A system stopped, or did not do its work."""


class Subject:
    """A system's process. It reads the settings of each session as a line of JSON."""

    def __init__(self, python: Path, module: str, scratch: Path) -> None:
        scratch.mkdir(parents=True)
        self.scratch = scratch
        self.log = scratch / "log.txt"
        self.launched = time.monotonic()
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [python, "-c", f"from benchmarks.peers.{module} import main; main()"],
                env=environments.variables(python, scratch),
                cwd=scratch,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                text=True,
                start_new_session=True,
            )

    def __enter__(self) -> Subject:
        return self

    def __exit__(self, error: type | None, *_: object) -> None:
        try:
            if error is None:
                self.process.communicate(timeout=PATIENCE)
                if self.process.returncode:
                    raise self.failure("failed as it ended")
        finally:
            with suppress(ProcessLookupError):  # Its group holds its JVM and its Python workers too.
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()

    def failure(self, what: str) -> BenchmarkError:
        return BenchmarkError(f"The system {what}. Its log ends:\n{self.log.read_text()[-3000:]}")

    def cpu_seconds(self) -> float:
        root, total = psutil.Process(self.process.pid), 0.0
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                total += sum(process.cpu_times()[:4])
        return total

    @contextmanager
    def session(self, keys: int, set_size: int = 0, **settings: Any) -> Iterator[Session]:
        with ExitStack() as stack:
            doors = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(2)]
            ports = [door.getsockname()[1] for door in doors]
            print(json.dumps({**settings, "ports": ports}), file=self.process.stdin, flush=True)
            records, answers = (stack.enter_context(self._accept(door)) for door in doors)
            records.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            session = Session(self, records, answers, lambda n: workload.key_of(n, keys, set_size))
            yield session
            records.shutdown(socket.SHUT_WR)
            session.listener.join(PATIENCE)

    def _accept(self, door: socket.socket) -> socket.socket:
        door.settimeout(1)
        for _ in range(PATIENCE):
            with suppress(TimeoutError):
                return door.accept()[0]
            if self.process.poll() is not None:
                break
        raise self.failure("did not start")


class Session:
    def __init__(
        self, subject: Subject, records: socket.socket, answers: socket.socket, key_of: Callable[[int], str]
    ) -> None:
        self._subject, self._records, self._key_of = subject, records, key_of
        self.messages = 0
        #: Enough records to fill the system's batches or threads.
        self.least_backlog = 256
        self._sent = 0
        self._began = time.monotonic()
        #: Each answer's id, number and time, in the order of arrival.
        self._ids: list[int] = []
        self._numbers: list[int] = []
        self._times: list[float] = []
        self.listener = threading.Thread(target=self._listen, args=(answers,), daemon=True)
        self.listener.start()

    def first_output(self) -> float:
        """Seconds from the launch of the process to the answer to one record."""
        self._send_messages(1)
        self.drain()
        return self._times[0] - self._subject.launched

    def saturate(self, until: Callable[[], bool], most: int = sys.maxsize) -> None:
        """Keep the system busy, with no more than `most` messages in the whole session."""
        while not until():
            recent = len(self._times) - bisect(self._times, time.monotonic() - BACKLOG_SECONDS)
            wanted = min(max(recent, self.least_backlog), MOST_BACKLOG)
            self._send_messages(min(wanted - (self._sent - len(self._times)), most - self.messages))
            self._pause()

    def throughput(self, warm_up: float, seconds: float, warm_records: int = 0) -> dict[str, float]:
        """Answers a second, after a warm-up of both that long and that many records.

        However slow the system, the warm-up covers one whole backlog, and the measured span two.
        """
        warm, warm_records = time.monotonic() + warm_up, max(warm_records, self.least_backlog)
        self.saturate(lambda: time.monotonic() > warm and len(self._times) >= warm_records)
        start, cpu = time.monotonic(), self._subject.cpu_seconds()
        moments, answered = [], []

        def over() -> bool:
            moments.append(time.monotonic() - start)
            answered.append(len(self._times))
            return moments[-1] > seconds and answered[-1] - answered[0] >= 2 * self.least_backlog

        self.saturate(over)
        cores = (self._subject.cpu_seconds() - cpu) / moments[-1]
        self.drain()
        # Answers come in bursts. A slope, unlike a count, hardly depends on where the span cuts them.
        rate = linear_regression(moments, answered).slope
        return {"events_per_second": rate, "cpu_ms_per_event": 1000 * cores / rate}

    def fixed_work(self, warm_records: int, records: int, counter: Callable[[], int]) -> dict[str, float]:
        """The same messages for every system, so that each meets sets of the same sizes."""
        self.fill(warm_records)
        time.sleep(COMMIT_SECONDS)
        start, cpu, counted = time.monotonic(), self._subject.cpu_seconds(), counter()
        self.fill(warm_records + records)
        seconds = time.monotonic() - start
        time.sleep(COMMIT_SECONDS)
        return {
            "events_per_second": records / seconds,
            "cpu_ms_per_event": 1000 * (self._subject.cpu_seconds() - cpu) / records,
            "requests_per_event": (counter() - counted) / records,
        }

    def latency(self, rate: float, seconds: float) -> dict[str, float]:
        """Records at an even rate. Each is timed from when it was due, whether or not the system kept up."""
        first, start, total = self._sent, time.monotonic(), max(round(rate * seconds), 2)
        while (done := self._sent - first) < total:
            self._send_messages(min(int((time.monotonic() - start) * rate) + 1, total) - done)
            self._pause(0.001)
        self.drain()
        answers = zip(self._ids[first:], self._times[first:], strict=True)
        waits = [1000 * (at - start - (number - first) / rate) for number, at in answers]
        return {"median_ms": median(waits), "p99_ms": quantiles(waits, n=100, method="inclusive")[98]}

    def ask(self, keys: Iterable[str]) -> list[int]:
        """The answers to a record with no text for each key."""
        first = self._sent
        self._send((key, "") for key in keys)
        self.drain()
        return [number for _, number in sorted(zip(self._ids[first:], self._numbers[first:], strict=True))]

    def by_key(self) -> dict[str, list[int]]:
        """The numbers of the messages that each key was sent."""
        sent = defaultdict(list)
        for number in range(self.messages):
            sent[self._key_of(number)].append(number)
        return sent

    def verify(self) -> dict[str, int]:
        """Each message must have left one memory under its own key, for that key's later searches to find."""
        sent, found = self.by_key(), dict(zip(self._ids, self._numbers, strict=True))
        blind = sum(not found[number] for numbers in sent.values() for number in numbers[1:])
        expected = [workload.audit(map(workload.code, numbers)) for numbers in sent.values()]
        wrong = sum(map(operator.ne, self.ask(sent), expected))
        if wrong or blind:
            raise self._subject.failure(
                f"holds wrong memories for {wrong} of {len(sent)} keys, and {blind} searches found nothing"
            )
        return {"stored": self.messages}

    def fill(self, messages: int) -> None:
        """Bring the session to that many messages, all answered."""
        self.saturate(lambda: self.messages >= messages, messages)
        self.drain()

    def drain(self) -> None:
        while len(self._times) < self._sent:
            self._pause()

    def _send_messages(self, count: int) -> None:
        numbers = range(self.messages, self.messages + count)
        self.messages += len(numbers)
        self._send((self._key_of(n), workload.message(n)) for n in numbers)

    def _send(self, records: Iterable[tuple[str, str]]) -> None:
        lines = [f"{n}\t{key}\t{text}\n" for n, (key, text) in enumerate(records, self._sent)]
        if lines:
            self._sent += len(lines)
            try:
                self._records.sendall("".join(lines).encode())
            except OSError:
                raise self._stopped() from None

    def _pause(self, seconds: float = _TICK) -> None:
        time.sleep(seconds)
        if not self.listener.is_alive():
            raise self._stopped()
        if time.monotonic() - (self._times[-1] if self._times else self._began) > PATIENCE:
            raise self._subject.failure("is stuck")

    def _stopped(self) -> BenchmarkError:
        with suppress(subprocess.TimeoutExpired):
            self._subject.process.wait(20)  # For its last words.
        return self._subject.failure("stopped")

    def _listen(self, answers: socket.socket) -> None:
        rest = b""
        with suppress(OSError):
            while chunk := answers.recv(1 << 20):
                now = time.monotonic()
                whole, _, rest = (rest + chunk).rpartition(b"\n")
                fields = list(map(int, whole.split()))
                self._ids += fields[::2]
                self._numbers += fields[1::2]
                self._times += [now] * (len(fields) // 2)
                time.sleep(0.001)  # Reading line by line would take a share of the cores that are measured.
