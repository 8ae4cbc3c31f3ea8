package io.flinkmemory.api;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.file.Path;
import java.util.List;
import java.util.Map;
import org.apache.flink.configuration.Configuration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** Each call in the forms that programs for Flink Agents 0.2 and 0.3 use, down to their bare nulls. */
class FlinkAgentsProgramsTest {
    @TempDir Path store;

    public static class Diary extends Agent {
        @ChatModelSetup
        public static ResourceDescriptor writer() {
            return ResourceDescriptor.of("flink_memory.testing.ScriptedChatModel")
                    .with("replies", "Monday to Wednesday.");
        }

        @EmbeddingModelSetup
        public static ResourceDescriptor embedder() {
            return Jobs.embedder();
        }

        @Action(listenEvents = {InputEvent.class})
        public static void keep(InputEvent event, RunnerContext ctx) throws Exception {
            BaseLongTermMemory ltm = ctx.getLongTermMemory();
            MemorySet days = ltm.getOrCreateMemorySet("days", String.class, 50, new CompactionConfig("writer", 1));
            days = ltm.getMemorySet("days");

            String first = days.add(List.of("Swam at dawn"), null, null).get(0);
            List<String> ids = days.add(List.of("Baked bread", "Fixed the gate"), null, null);
            assertEquals(2, ids.size());
            ids = days.add(List.of("Read a novel", "Planted beans"), List.of("thu", "fri"), null);
            assertEquals(List.of("thu", "fri"), ids);

            MemorySetItem item = days.get(List.of(first)).get(0);
            assertEquals(
                    List.of(first, "Swam at dawn", false), List.of(item.getId(), item.getValue(), item.isCompacted()));
            assertEquals(item.getCreatedAt().toString(), "" + item.getCreatedTime());
            assertFalse(item.getLastAccessedTime().isBefore(item.getCreatedAt()));
            assertEquals(List.of("Read a novel", "Planted beans"), Jobs.values(days.get(List.of("thu", "fri"))));
            List<MemorySetItem> all = days.get(null);
            assertEquals(5, all.size());
            assertEquals("Baked bread", days.search("bread", 5, null).get(0).getValue());
            int size = days.size();
            assertEquals(List.of(5, 50, false), List.of(size, days.getCapacity(), size >= days.getCapacity()));
            boolean deleted = ltm.deleteMemorySet("days");
            assertTrue(deleted);

            MemorySet week = ltm.getOrCreateMemorySet("week", String.class, 3, new CompactionConfig("writer"));
            week.add(List.of("Monday", "Tuesday", "Wednesday"), null, null);
            assertEquals(new CompactionConfig("writer", 1), week.getCompactionConfig());
            week.get(null).stream()
                    .filter(MemorySetItem::isCompacted)
                    .forEach(summary -> ctx.sendEvent(new OutputEvent(event.getInput() + ": " + summary.getValue())));
        }
    }

    @Test
    void aProgramForVersion02() throws Exception {
        Jobs job = new Jobs();
        job.agents.addResource(
                "shelf",
                ResourceType.VECTOR_STORE,
                new ResourceDescriptor("qdrant", Map.of("path", store, "embedding_model", "embedder")));
        Configuration agentsConfig = job.agents.getConfig();
        agentsConfig.set(AgentConfigOptions.JOB_IDENTIFIER, "diary");
        agentsConfig.set(LongTermMemoryOptions.BACKEND, LongTermMemoryBackend.EXTERNAL_VECTOR_STORE);
        agentsConfig.set(LongTermMemoryOptions.EXTERNAL_VECTOR_STORE_NAME, "shelf");
        agentsConfig.set(LongTermMemoryOptions.ASYNC_COMPACTION, false);

        assertEquals(
                List.of("ada: Monday to Wednesday."), Jobs.collect(job.from("ada").apply(new Diary()).toDataStream()));
    }

    /** Neither an Agent nor Serializable. */
    public static class Guide {
        @Action(listenEventTypes = {InputEvent.EVENT_TYPE})
        public static void answer(Event event, RunnerContext ctx) throws Exception {
            InputEvent input = InputEvent.fromEvent(event);
            BaseLongTermMemory ltm = ctx.getLongTermMemory();
            MemorySet known = ltm.getMemorySet("known");

            List<String> ids =
                    known.add(List.of("My flat is in Graz."), List.of(Map.of("topic", "home", "sure", "yes")));
            assertEquals(List.of(), known.add(List.of("Graz is home.", "I live in Graz."), null));
            List<MemorySetItem> items = known.get(ids, null, null);
            MemorySetItem item = items.get(0);
            assertEquals(Map.of("topic", "home", "sure", "yes"), item.getAdditionalMetadata());
            assertFalse(item.getUpdatedAt().isBefore(item.getCreatedAt()));
            assertEquals(List.of("Lives in Graz"), Jobs.values(known.get(null, null, null)));
            assertEquals(1, known.get(null, Map.of("topic", "home"), null).size());
            assertEquals(List.of(), known.get(null, Map.of("topic", "work"), null));
            assertFalse(known.search("Graz", 5, Map.of("sure", "yes"), Map.of()).isEmpty());
            assertEquals(List.of(), known.search("Graz", 5, Map.of("sure", "no"), Map.of()));

            StringBuilder reply = new StringBuilder(String.valueOf(input.getInput()));
            for (MemorySetItem match : known.search("lives", 1, null, Map.of())) {
                reply.append(": ").append(match.getValue());
            }
            known.delete(List.of(item.getId(), "unknown"));
            assertEquals(0, known.size());
            known.add(List.of("Back in Graz."), null);
            assertEquals(1, known.size());
            known.delete(null);
            assertEquals(0, known.size());
            assertTrue(ltm.deleteMemorySet("known"));
            ctx.sendEvent(new OutputEvent(reply.toString()));
        }
    }

    @Test
    void aProgramForVersion03() throws Exception {
        Jobs job = new Jobs().withChat("chat", "finds_a_city");
        job.agents.addResource("vectors", ResourceType.EMBEDDING_MODEL, Jobs.embedder());
        job.agents.addResource("shelf", ResourceType.VECTOR_STORE, ResourceDescriptor.of("qdrant").with("path", store));
        Configuration agentsConfig = job.agents.getConfig();
        agentsConfig.set(AgentConfigOptions.JOB_IDENTIFIER, "guide");
        agentsConfig.set(LongTermMemoryOptions.Mem0.CHAT_MODEL_SETUP, "chat");
        agentsConfig.set(LongTermMemoryOptions.Mem0.EMBEDDING_MODEL_SETUP, "vectors");
        agentsConfig.set(LongTermMemoryOptions.Mem0.VECTOR_STORE, "shelf");

        assertEquals(List.of("ada: Lives in Graz"), Jobs.collect(job.from("ada").apply(new Guide()).toDataStream()));
    }
}
