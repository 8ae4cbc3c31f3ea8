"""What the agents of one PyFlink job share: its environments, options, resources and job files."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from pyflink.datastream import StreamExecutionEnvironment

from flink_memory.api.options import AgentConfiguration
from flink_memory.api.resources import ResourceDescriptor, ResourceType
from flink_memory.config.job_file import JobFile
from flink_memory.config.plan import Plan
from flink_memory.config.values import advice
from flink_memory.errors import ConfigError
from flink_memory.flink import preflight

if TYPE_CHECKING:
    from pyflink.table import StreamTableEnvironment


class JobSetup:
    def __init__(self, env: StreamExecutionEnvironment | None, t_env: StreamTableEnvironment | None) -> None:
        self.given_env = env
        self.t_env = t_env
        self.config = AgentConfiguration()
        self.resources: dict[tuple[ResourceType, str], ResourceDescriptor] = {}
        self.files: list[JobFile] = []
        #: The job identifiers that agents of this job already write under.
        self.writers: set[str] = set()

    @property
    def env(self) -> StreamExecutionEnvironment:
        if self.given_env is None:
            preflight.java()
            self.given_env = StreamExecutionEnvironment.get_execution_environment()
        return self.given_env

    def table_environment(self) -> StreamTableEnvironment:
        from pyflink.table import StreamTableEnvironment

        self.t_env = self.t_env or StreamTableEnvironment.create(self.env)
        return self.t_env

    def agent(self, agent: Any) -> Any:
        if not isinstance(agent, str):
            return agent
        declared = {name: found for file in self.files for name, found in file.agents.items()}
        if agent not in declared:
            raise ConfigError(f"No file given to load_yaml has an agent {agent!r}. {advice(agent, declared)}")
        return declared[agent]

    def plan(self, agent: Any) -> Plan:
        resources = {key: found for file in self.files for key, found in file.resources.items()}
        plan = Plan.of(
            agent,
            resources=resources | self.resources,
            config=[*(file.config for file in self.files), self.config],
            folder=self.files[-1].modules if self.files else None,
        )
        if plan.options.has_memory:
            if plan.job in self.writers:
                raise ConfigError(
                    "Two agents of one job need two job identifiers, because a key's memory has one writer. "
                    "Set AgentConfigOptions.JOB_IDENTIFIER anew before the second agent's to_datastream()."
                )
            self.writers.add(plan.job)
        return plan
