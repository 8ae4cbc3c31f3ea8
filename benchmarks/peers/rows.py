"""The rows of the comparison. Each returns its systems' figures, and its ratios beside their targets."""

from __future__ import annotations

import functools
import itertools
import sys
import time
from argparse import Namespace
from functools import partial
from pathlib import Path
from typing import Any

import httpx

from benchmarks.peers import environments, job_file, workload
from benchmarks.peers.driver import BenchmarkError, Session, Subject
from benchmarks.peers.our_agents import TrivialEmbedder
from benchmarks.peers.rounds import Figures, Rounds, judged
from benchmarks.qdrant_server import TemporaryStore
from flink_memory import EmbeddingModel, MemoryClient
from flink_memory.models.hub import _cpu_has
from flink_memory.stores.qdrant import qdrant
from flink_memory.testing import HashingEmbedder

RATE = "events_per_second"
STYLES = ("async", "blocking")
AGENTS, AGENTS_03, MEM0, CEILING = "Flink Agents 0.2.0", "Flink Agents 0.3.1", "Mem0 2.2.1", "the ceiling"
OURS_ON_TORCH, MEM0_ON_TORCH = "ours, on PyTorch", f"{MEM0}, on PyTorch"
#: Mem0 starts from the first of each. The others are tried one at a time, and kept if they are faster.
MEM0_CHOICES = {"store": ("qdrant", "chroma"), "embedder_threads": (1, 2)}
#: We shorten these waits by default. Flink Agents is given settings that cost it no throughput.
AGENTS_SETTINGS = {"execution.buffer-timeout.interval": "10 ms", "python.fn-execution.bundle.time": 100}


def note(text: str) -> None:
    print(f"  {text}", file=sys.stderr, flush=True)


class Bench:
    def __init__(self, options: Namespace, scratch: Path, server: str) -> None:
        self.options, self._scratch, self._server = options, scratch, server
        self._serial = itertools.count()
        self._flink = dict(option.split("=", 1) for option in options.flink)
        self._best_of_mem0 = functools.cache(self._tune_mem0)

    def extraction(self) -> Figures:
        """Search, then add with extraction: MiniLM in int8, and a model that takes its time."""
        rounds = self._rounds(
            {f"ours, {style}": partial(self._extracting, style, "int8") for style in STYLES}
            | {CEILING: self._ceiling, MEM0: partial(self._mem0, "int8")}
            | {OURS_ON_TORCH: partial(self._extracting, "async", "torch")}
            | {MEM0_ON_TORCH: partial(self._mem0, "torch")}
        )
        ratios = [rounds.ratio(RATE, f"ours, {style}", MEM0, least=6) for style in STYLES]
        ratios += [rounds.ratio(RATE, ours, MEM0_ON_TORCH) for ours in (OURS_ON_TORCH, "ours, async")]
        for style in STYLES:
            ratios.append(share := rounds.ratio(RATE, f"ours, {style}", CEILING, least=0.7))
            if share["value"] > 1:
                share |= {"verdict": "FAILED MEASUREMENT: the ceiling is below our own rate", "failed": True}
        tuned = {embedder: self._best_of_mem0(embedder) for embedder in workload.EMBEDDERS}
        return {"systems": rounds.medians(), "ratios": ratios, "mem0": tuned}

    def latency(self) -> Figures:
        """The extraction row's work, with every system at the same load. Also from launch to first output."""
        load = self.options.load or self._best_of_mem0("int8")[RATE] / 2
        rounds = self._rounds(
            {f"ours, {style}": partial(self._extracting, style, "int8", load) for style in STYLES}
            | {"ours, job file": self._job_file, MEM0: partial(self._mem0, "int8", load)}
            | {OURS_ON_TORCH: partial(self._extracting, "blocking", "torch", load)}
            | {MEM0_ON_TORCH: partial(self._mem0, "torch", load / 2)}
        )
        ratios = [rounds.ratio("median_ms", f"ours, {style}", MEM0, most=1.2) for style in STYLES]
        pairs = (("ours, job file", MEM0), ("ours, async", MEM0), (OURS_ON_TORCH, MEM0_ON_TORCH))
        ratios += [rounds.ratio("first_output_seconds", *pair, most=1.3) for pair in pairs]
        return {"systems": rounds.medians(), "ratios": ratios}

    def trivial(self) -> Figures:
        """Search, then add the text as it is, with an embedder that costs nothing."""
        sizes = {"keys": self.options.trivial_keys, "set_size": self.options.trivial_set_size}
        rounds = self._rounds(
            {
                f"ours, {style}": partial(self._on_flink, "on_ours", f"remember_{style}", **sizes)
                for style in STYLES
            }
            | {AGENTS: self._best_of_agents("remember_blocking", **sizes)}
        )
        ratios = [rounds.ratio(RATE, f"ours, {style}", AGENTS, least=10) for style in STYLES]
        return {"systems": rounds.medians(), "ratios": ratios}

    def server(self) -> Figures:
        """Search, then add the text as it is, with the hashing embedder: on a Qdrant server, and embedded."""
        if not self.options.qdrant:
            return {
                "systems": {"not measured": {"reason": "give a server's address as --qdrant"}},
                "ratios": [],
            }
        rounds = self._rounds({"ours, server": self._on_server, "ours, embedded": self._storing})
        ratios = [
            rounds.figure("requests_per_event", "ours, server", most=0.5),
            rounds.ratio("cpu_ms_per_event", "ours, server", "ours, embedded", most=1.5),
        ]
        return {"systems": rounds.medians(), "ratios": ratios}

    def empty(self) -> Figures:
        """An action that only answers."""
        systems, keys = {}, self.options.keys
        for style in STYLES:
            systems[f"ours, {style}"] = partial(self._on_flink, "on_ours", f"empty_{style}", keys)
            systems[f"{AGENTS}, {style}"] = self._best_of_agents(f"empty_{style}", keys)
        rounds = self._rounds(systems)
        ratios = [rounds.ratio(RATE, f"ours, {style}", f"{AGENTS}, {style}", least=2) for style in STYLES]
        return {"systems": rounds.medians(), "ratios": ratios}

    def prompt(self) -> Figures:
        """What reaches the model's server for each added text."""
        systems = {
            "ours": self._prompts("on_client", None, "ours"),
            AGENTS_03: self._prompts("on_flink_agents_03", "flink-agents-0.3", "flink-agents"),
        }
        smaller = systems[AGENTS_03]["characters_per_text"] / systems["ours"]["characters_per_text"]
        return {"systems": systems, "ratios": [judged(f"{AGENTS_03} / ours", [smaller], least=3)]}

    def memory(self) -> Figures:
        """What the host holds at rest, after more and more keys with one memory each."""
        most, systems = self.options.memory_keys, {}
        with (
            self._subject("on_ours") as subject,
            subject.session(action="weigh_async", keys=most, flink=self._flink) as session,
        ):
            session.ask(["python"])
            for keys in (most // 8, most // 4, most // 2, most):
                session.fill(keys)
                time.sleep(6)  # Checkpoints empty the journal.
                systems[f"{keys:,} keys"] = {
                    "keys": keys,
                    "host_python_mb": session.ask(["python"])[0] / 1e6,
                    "process_resident_mb": session.ask(["process"])[0] / 1e6,
                    "store_on_disk_mb": _disk_bytes(subject.scratch / "store") / 1e6,
                }
        self._count_store({"path": subject.scratch / "store"}, session, TrivialEmbedder())
        *_, half, full = systems.values()
        growth = 1e6 * (full["host_python_mb"] - half["host_python_mb"]) / (full["keys"] - half["keys"])
        return {"systems": systems | {"the second half": {"host_bytes_per_new_key": growth}}, "ratios": []}

    def _rounds(self, systems: dict[str, Any]) -> Rounds:
        return Rounds(systems, self.options.repeats)

    def _extracting(self, style: str, embedder: str, load: float | None = None) -> Figures:
        models = {"url": self._url("ours"), "embedder": embedder}
        return self._on_flink("on_ours", f"remember_{style}", self.options.keys, load=load, **models)

    def _on_flink(
        self,
        module: str,
        action: str,
        keys: int,
        parallelism: int = 1,
        load: float | None = None,
        **more: Any,
    ) -> Figures:
        ours, models = module == "on_ours", "url" in more
        flink = {"parallelism.default": parallelism, **({} if ours else AGENTS_SETTINGS), **self._flink}
        with (
            self._subject(module, None if ours else "flink-agents") as subject,
            subject.session(action=action, keys=keys, flink=flink, **more) as session,
        ):
            warm_records = 0 if models else keys * max(more.get("set_size", 0), 1)
            figures = self._measure(session, load, models=models, warm_records=warm_records)
            if not action.startswith("empty"):
                session.verify()
        if ours and not action.startswith("empty"):
            embedder = TrivialEmbedder(name=workload.MINILM if models else None)
            self._count_store({"path": subject.scratch / "store"}, session, embedder)
        return figures

    def _measure(
        self, session: Session, load: float | None, *, models: bool, warm_records: int = 0
    ) -> Figures:
        """The latency at a load, or else the highest rate. Models' few, large batches need a longer span."""
        options, figures = self.options, {"first_output_seconds": session.first_output()}
        if load is None:
            return figures | session.throughput(options.warm_up, options.seconds * (1 + models), warm_records)
        session.latency(load, options.warm_up)
        return figures | {"load_per_second": load} | session.latency(load, options.seconds)

    def _job_file(self) -> Figures:
        scratch = self._scratch / f"{next(self._serial)}-job-file"
        return {"first_output_seconds": job_file.first_output(scratch, self._url("ours"))}

    def _ceiling(self) -> Figures:
        with (
            self._subject("on_ceiling") as subject,
            subject.session(keys=self.options.keys, url=self._url("ours"), embedder="int8") as session,
        ):
            return self._measure(session, None, models=True)

    def _on_server(self) -> Figures:
        with TemporaryStore(self.options.qdrant) as server:
            return self._storing(server)

    def _storing(self, server: TemporaryStore | None = None) -> Figures:
        keys, store = self.options.server_keys, server and server.options
        settings = {"action": "remember_async", "flink": self._flink, "hashing": True, "store": store}
        with self._subject("on_ours") as subject, subject.session(keys=keys, **settings) as session:
            figures = session.fixed_work(20 * keys, 60 * keys, server.requests if server else lambda: 0)
            session.verify()
        self._count_store(store or {"path": subject.scratch / "store"}, session, HashingEmbedder())
        return figures

    def _best_of_agents(self, action: str, keys: int, **more: Any) -> Any:
        """One trial at each parallelism chooses the one that the rounds use."""
        choices = [
            partial(self._on_flink, "on_flink_agents", action, keys, n, **more)
            for n in self.options.agents_parallelism
        ]
        best = max(choices, key=lambda measure: measure()[RATE]) if len(choices) > 1 else choices[0]
        note(f"{AGENTS} runs {action} at parallelism {best.args[-1]}")
        return best

    def _mem0(self, embedder: str, load: float | None = None) -> Figures:
        settings = self._best_of_mem0(embedder)
        with (
            self._subject("on_mem0", "mem0") as subject,
            subject.session(keys=self.options.keys, url=self._url("mem0"), **settings) as session,
        ):
            session.least_backlog = 2 * settings["threads"]
            figures = self._measure(session, load, models=True)
            session.verify()
        return figures

    def _tune_mem0(self, embedder: str) -> Figures:
        """Short trials choose its fastest settings, which come with the rate of their trial."""
        options = self.options
        dtypes = (
            ("float32", "bfloat16") if embedder == "torch" and _cpu_has("(avx512|amx)_bf16") else ("float32",)
        )
        choices = {**MEM0_CHOICES, "dtype": dtypes, "threads": options.mem0_threads}
        best = {"embedder": embedder, RATE: 0.0} | {name: values[0] for name, values in choices.items()}
        with self._subject("on_mem0", "mem0") as subject:
            for change in [{}, *({name: v} for name, values in choices.items() for v in values[1:])]:
                trial = best | change
                with subject.session(keys=options.keys, url=self._url("mem0"), **trial) as session:
                    session.least_backlog = 2 * trial["threads"]
                    session.first_output()
                    trial[RATE] = session.throughput(options.warm_up / 4, options.seconds / 2)[RATE]
                    session.verify()
                note(f"{MEM0}: {trial}")
                best = max(best, trial, key=lambda settings: settings[RATE])
        return best

    def _prompts(self, module: str, environment: str | None, system: str) -> Figures:
        """Five texts for each key, so that most prompts also show earlier memories."""
        note(module)
        keys = max(self.options.prompt_texts // 5, 1)
        self._counts()
        with (
            self._subject(module, environment) as subject,
            subject.session(keys=keys, url=self._url(system, delay=0), threads=1) as session,
        ):
            session.fill(5 * keys)
            stored = session.verify()
        counts = self._counts()
        return {
            f"{name}_per_text": counts[name] / session.messages for name in ("characters", "calls")
        } | stored

    def _count_store(self, store: dict[str, Any], session: Session, embedder: EmbeddingModel) -> None:
        """The job has ended, so what a client finds has been committed."""
        with MemoryClient(qdrant(**store), embedder, job_identifier="bench") as client:
            keys = session.by_key()
            stored = sum(client.for_key(key).get_memory_set("notes", read_only=True).size for key in keys)
        if stored != session.messages:
            raise BenchmarkError(f"The store holds {stored} of {session.messages} memories.")

    def _subject(self, module: str, environment: str | None = None) -> Subject:
        python = environments.interpreter(environment) if environment else Path(sys.executable)
        return Subject(python, module, self._scratch / f"{next(self._serial)}-{module}")

    def _url(self, system: str, delay: float | None = None) -> str:
        return f"{self._server}/{system}/{self.options.delay if delay is None else delay}"

    def _counts(self) -> dict[str, int]:
        return httpx.get(f"{self._server}/counts", trust_env=False).json()


def _disk_bytes(folder: Path) -> int:
    """Blocks in use: the store's files are sparse."""
    return sum(file.stat().st_blocks * 512 for file in folder.rglob("*"))
