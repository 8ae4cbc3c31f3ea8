package io.flinkmemory.api;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.math.BigDecimal;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.time.ZoneOffset;
import java.time.ZonedDateTime;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Set;
import java.util.UUID;
import java.util.stream.IntStream;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.util.ExceptionUtils;
import org.junit.jupiter.api.BeforeAll;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

/** One job runs every scenario, each under a key of its own. A scenario's failure is its test's. */
class MemoryTest {
    private static final Instant NOON = Instant.parse("2025-03-01T12:00:00Z");
    private static final String ODD = "🧠 𠮷 \0 \"\\\n\u2028 é";
    private static final Map<String, String> RESULTS = new HashMap<>();

    private static final Map<String, ActionFunction> SCENARIOS =
            Map.of(
                    "timeline", MemoryTest::timeline,
                    "values", MemoryTest::values,
                    "options", MemoryTest::options,
                    "errors", MemoryTest::errors,
                    "state", MemoryTest::state,
                    "state/2", MemoryTest::stateInALaterRun,
                    "models", MemoryTest::models);

    @BeforeAll
    static void runJob(@TempDir Path store) throws Exception {
        Jobs job = new Jobs().withMemory(store).withChat("echo", "echo").withChat("broken", "broken");
        job.withChat("chat", "finds_a_city").agents.getConfig().set(LongTermMemoryOptions.CHAT_MODEL_SETUP, "chat");
        DataStream<String> names =
                job.env.fromData(SCENARIOS.keySet().stream().sorted().toList())
                        .assignTimestampsAndWatermarks(
                                WatermarkStrategy.<String>noWatermarks()
                                        .withTimestampAssigner((name, none) -> NOON.toEpochMilli()));
        Agent agent = Jobs.onInput(MemoryTest::runScenario);
        Jobs.collect(job.agents.fromDataStream(names.keyBy(name -> name.split("/")[0]))
                .apply(agent).toDataStream(String[].class))
                .forEach(result -> RESULTS.put(result[0], result[1]));
    }

    private static void runScenario(Event event, RunnerContext ctx) {
        String name = (String) InputEvent.fromEvent(event).getInput();
        String result = "passed";
        try {
            SCENARIOS.get(name).run(event, ctx);
        } catch (Exception | AssertionError failure) {
            result = ExceptionUtils.stringifyException(failure);
        }
        ctx.sendEvent(new OutputEvent(new String[] {name, result}));
    }

    @Test
    void aNewerFactSupersedesAndTheOlderStaysInHistory() {
        assertEquals("passed", RESULTS.get("timeline"));
    }

    private static void timeline(Event event, RunnerContext ctx) {
        MemorySet set = ctx.getLongTermMemory().getMemorySet("profile");
        Instant earlier = NOON.minus(Duration.ofDays(30));
        String id = set.add(new Fact("city", "Berlin")).get(0);
        set.addWith(List.of(new Fact("city", "Pune")), new AddOptions().at(earlier));
        assertEquals(List.of("city: Berlin"), Jobs.values(set.get()));
        assertEquals(List.of("city: Pune"), Jobs.values(set.asOf(earlier).get()));
        assertEquals(List.of("city: Pune"), Jobs.values(set.asOf(earlier).search("city", 5)));
        MemorySetItem old = set.history(id).get(0);
        assertEquals(List.of("Pune", earlier, NOON), List.of(old.getFactValue(), old.getValidFrom(), old.getValidTo()));

        set.add(List.of(new Fact("allergy", "kiwi").many().pinned(), new Fact("allergy", "soy").many().pinned()));
        assertEquals(
                new AddResult(List.of(), List.of("already-known")),
                set.addWithOutcomes(List.of(new Fact("city", "berlin")), new AddOptions()));
        assertEquals(1, set.retract("allergy", "soy").size());
        assertEquals(List.of("allergy: kiwi"), Jobs.values(set.get(null, null, 1, Map.of("order", "newest"))));
        assertEquals(List.of("allergy: kiwi"), Jobs.values(set.get(null, null, null, Map.of("offset", 1))));
        assertEquals(2, set.get(null, Map.of("created_at", Map.of("gt", earlier)), null).size());
        double nearest = set.search("city", 1).get(0).getSimilarity();
        assertEquals(
                List.of("city: Berlin"), Jobs.values(set.search("city", 5, null, Map.of("min_similarity", nearest))));
        String context = set.context("city", 100);
        assertTrue(context.contains("kiwi") && context.contains("Berlin") && !context.contains("soy"), context);
        assertEquals("city: Bonn", set.update(id, "Bonn", Map.of("checked", true)).getValue());
        assertTrue(set.setPinned(id, true).isPinned());
    }

    @Test
    void textNullsNestedMetadataAndTimesCrossUnchanged() {
        assertEquals("passed", RESULTS.get("values"));
    }

    private static void values(Event event, RunnerContext ctx) {
        Map<String, Object> metadata = new HashMap<>();
        metadata.put(ODD, Arrays.asList(null, ODD, 1, 1.0, Long.MAX_VALUE, false, Map.of("instant", "a user's own")));
        metadata.put("nothing", null);
        metadata.put("due", "2025-04-01T00:00:00Z");
        Instant time = Instant.parse("1969-12-31T23:59:59.123456Z");
        MemorySet set = ctx.getLongTermMemory().getMemorySet("🧠", new SetOptions().infer(false));
        set.addWith(List.of(ODD), new AddOptions().metadata(metadata).at(time));

        MemorySetItem item = set.get(null, Map.of("due", Map.of("gt", NOON)), null).get(0);
        assertEquals(List.of("🧠", ODD, time), List.of(item.getMemorySetName(), item.getValue(), item.getValidFrom()));
        assertEquals(metadata, item.getAdditionalMetadata());
        assertNull(item.getValidTo());
        assertEquals(List.of("values", NOON.toEpochMilli()), List.of(ctx.getKey(), ctx.getTimestamp()));

        for (Object changed : List.of(NOON, UUID.randomUUID(), Double.NaN, new Object(), new byte[1])) {
            assertThrows(InputException.class, () -> set.add(List.of("x"), List.of(Map.of("it", changed))));
        }
        assertThrows(InputException.class, () -> set.delete(List.of("half of \ud83e")));
        assertThrows(InputException.class, () -> set.asOf(Instant.MAX).get());
        List<Object> endless = new ArrayList<>();
        endless.add(endless);
        assertThrows(InputException.class, () -> set.add(endless));
        assertEquals(1, set.size());
    }

    @Test
    void setsAndAddsTakeTheirOptions() {
        assertEquals("passed", RESULTS.get("options"));
    }

    private static void options(Event event, RunnerContext ctx) {
        BaseLongTermMemory ltm = ctx.getLongTermMemory();
        MemorySet declared =
                ltm.getMemorySet(
                        "declared",
                        new SetOptions()
                                .attributes(new Attribute("pet").many().description("An animal"))
                                .retention(Duration.ofDays(90), null)
                                .minReusability(3)
                                .keepSources(SetOptions.Sources.WITH_FACTS)
                                .redact());
        declared.add(List.of(new Fact("pet", "cat").reusability(9), new Fact("pet", "dog").kind(Fact.Kind.EPISODIC)));
        assertEquals(2, declared.size());
        assertEquals(NOON.plus(Duration.ofDays(90)), declared.get().get(0).getExpiresAt());
        assertFalse(declared.get(declared.add(new Fact("mail", "ada@example.org"))).get(0).getValue().contains("@"));
        assertEquals("Off to Graz", declared.get(declared.add("Off to Graz")).get(0).getSource().text());

        SetOptions changed = new SetOptions().retention(null, null, Duration.ofDays(1)).onlyDeclared(true);
        ltm.getMemorySet("declared", changed.instructions("Pets only.").keepSources(SetOptions.Sources.AUTO));
        AddOptions west = new AddOptions().at(NOON.atOffset(ZoneOffset.ofHours(-7)));
        MemorySetItem newt = declared.get(declared.addWith(List.of(new Fact("pet", "newt")), west)).get(0);
        assertEquals(ZoneOffset.ofHours(-7), newt.getUtcOffset());
        assertNull(newt.getExpiresAt());

        MemorySet turns = ltm.getOrCreateMemorySet("turns", ChatMessage.class, 10, null);
        AddOptions once = new AddOptions().idempotencyKey("turn-1");
        List<ChatMessage> turn = List.of(ChatMessage.assistant(ODD));
        assertEquals(turns.addWith(turn, once), turns.addWith(turn, once));
        assertEquals(turn, turns.get().stream().map(MemorySetItem::getMessage).toList());

        MemorySet shared = ltm.getMemorySet("lore", new SetOptions().agentScope());
        shared.add(new Fact("opening hour", "nine").subject("shop"));
        assertTrue(shared.isShared());
        assertEquals(List.of("lore"), ltm.listSharedMemorySets());
        assertEquals(List.of("declared", "turns"), ltm.listMemorySets());

        ctx.getShortTermMemory().set("mood", "fine");
        ctx.getSensoryMemory().set("draft", new Object());
        ltm.forget();
        assertEquals(List.of(), ltm.listMemorySets());
        assertEquals(0, shared.size());
        assertFalse(ctx.getShortTermMemory().isExist("mood") || ctx.getSensoryMemory().isExist("draft"));
    }

    @Test
    void aPythonFailureIsATypedExceptionWithItsCause() {
        assertEquals("passed", RESULTS.get("errors"));
    }

    private static void errors(Event event, RunnerContext ctx) {
        List<ChatMessage> hello = List.of(ChatMessage.user("hello"));
        ModelException failure = assertThrows(ModelException.class, () -> ctx.getChatModel("broken").chat(hello));
        PythonException cause = (PythonException) failure.getCause().getCause();
        assertEquals(
                List.of("KeyError", "'words of a prompt'"), List.of(cause.getPythonType(), cause.getPythonMessage()));
        assertTrue(cause.getStackTrace()[0].getFileName().endsWith("fakes.py"));
        assertFalse(ExceptionUtils.stringifyException(failure).contains("words of a prompt"));

        var misspelt = assertThrows(ConfigException.class, () -> ctx.getChatModel("ecko").chat(hello));
        assertTrue(misspelt.getMessage().contains("Did you mean 'echo'?"));
        MemorySet set = ctx.getLongTermMemory().getMemorySet("notes", new SetOptions().readOnly());
        assertThrows(ReadOnlyException.class, () -> set.delete(null));
        assertThrows(InputException.class, () -> set.get(null, Map.of("rank", Map.of("near", 2)), null));
        assertThrows(InputException.class, () -> set.search("tea", 5, null, Map.of("where", 1)));
        assertThrows(InputException.class, () -> ctx.sendEvent(new OutputEvent(7)));
    }

    @Test
    void shortTermMemoryKeepsJavaTypesFromRunToRunAndSensoryMemoryDoesNotLast() {
        assertEquals("passed", RESULTS.get("state"));
        assertEquals("passed", RESULTS.get("state/2"));
    }

    private static List<Object> lasting() {
        return Arrays.asList(
                null, ODD, 1, 1L, 1.5f, Double.NaN, new BigDecimal("1.10"), NOON.plusNanos(1), new UUID(1, 2),
                ZonedDateTime.parse("2025-03-01T12:00+01:00[Europe/Berlin]"), Set.of(2L), Map.of("map", Map.of()),
                ChatMessage.user(ODD), new Fact("city", "Graz").pinned());
    }

    private static void state(Event event, RunnerContext ctx) {
        ctx.getShortTermMemory().set("kept", lasting());
        ctx.getShortTermMemory().set("dropped", 1);
        ctx.getShortTermMemory().remove("dropped");
        assertThrows(InputException.class, () -> ctx.getShortTermMemory().set("live", new Object()));
        ctx.getSensoryMemory().set("draft", event);
        assertEquals(event, ctx.getSensoryMemory().get("draft"));
        ctx.getChatMemory("s1", 1000).put(ChatMessage.user(ODD));
    }

    private static void stateInALaterRun(Event event, RunnerContext ctx) {
        assertEquals(lasting(), ctx.getShortTermMemory().get("kept"));
        assertEquals(List.of("kept"), ctx.getShortTermMemory().getFieldNames());
        assertEquals(5L, ctx.getShortTermMemory().get("count", 5L));
        assertNull(ctx.getSensoryMemory().get("draft"));
        ChatMemory history = ctx.getChatMemory("s1", 1000);
        assertEquals(List.of(ChatMessage.user(ODD)), history.get());
        history.reset();
        assertEquals(List.of(), history.get());
    }

    @Test
    void modelsAreCalledByNameFromAnyThread() {
        assertEquals("passed", RESULTS.get("models"));
    }

    private static void models(Event event, RunnerContext ctx) {
        ChatModel echo = ctx.getChatModel("echo");
        ChatMessage reply =
                echo.chat(List.of(ChatMessage.system("Be brief."), ChatMessage.user(ODD)), Map.of("max_tokens", 9));
        assertEquals(List.of(MessageRole.ASSISTANT, "2: " + ODD), List.of(reply.getRole(), reply.getContent()));
        assertEquals(256, ctx.getEmbeddingModel("embedder").embed("tea").length);
        assertEquals(
                IntStream.range(0, 20).mapToObj(n -> "1: " + n).toList(),
                IntStream.range(0, 20)
                        .parallel().mapToObj(n -> echo.chat(List.of(ChatMessage.user("" + n))).getContent()).toList());
    }
}
