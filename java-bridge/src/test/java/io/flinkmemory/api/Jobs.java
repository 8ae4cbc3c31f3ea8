package io.flinkmemory.api;

import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** A job on a real local Flink, with an embedded store. An assertion in an action fails the job. */
final class Jobs {
    final StreamExecutionEnvironment env;
    final AgentsExecutionEnvironment agents;

    Jobs(Map<String, String> flink) {
        Configuration config = Configuration.fromMap(flink);
        config.setString("python.executable", System.getProperty("test.python"));
        env = StreamExecutionEnvironment.createLocalEnvironment(2, config);
        agents = AgentsExecutionEnvironment.getExecutionEnvironment(env);
        agents.addPythonFile(Path.of("src/test/resources/scripted.py"));
        agents.getConfig().set(AgentConfigOptions.MAX_RETRIES, 0);
    }

    Jobs() {
        this(Map.of());
    }

    static ResourceDescriptor embedder() {
        return ResourceDescriptor.of("flink_memory.testing.HashingEmbedder");
    }

    Jobs withMemory(Path store) {
        agents.addResource("embedder", ResourceType.EMBEDDING_MODEL, embedder());
        agents.addResource("store", ResourceType.VECTOR_STORE, ResourceDescriptor.of("qdrant").with("path", store));
        agents.getConfig()
                .set(AgentConfigOptions.JOB_IDENTIFIER, "test")
                .set(LongTermMemoryOptions.EMBEDDING_MODEL_SETUP, "embedder")
                .set(LongTermMemoryOptions.VECTOR_STORE, "store");
        return this;
    }

    Jobs withChat(String name, String function) {
        agents.addResource(name, ResourceType.CHAT_MODEL, ResourceDescriptor.of("scripted:" + function));
        return this;
    }

    /** Records such as {@code ada} or {@code ada/2}, whose key ends at the slash. */
    AgentBuilder<String> from(String... records) {
        return agents.fromDataStream(env.fromData(records), record -> record.split("/")[0]);
    }

    static Agent onInput(ActionFunction function) {
        return new Agent().addAction("test", InputEvent.class, function);
    }

    static <T> List<T> collect(DataStream<T> stream) throws Exception {
        return stream.executeAndCollect(10_000);
    }

    static List<String> values(List<MemorySetItem> items) {
        return items.stream().map(MemorySetItem::getValue).toList();
    }
}
