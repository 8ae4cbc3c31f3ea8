package io.flinkmemory.agent;

import io.flinkmemory.api.AddOptions;
import io.flinkmemory.api.AddResult;
import io.flinkmemory.api.ChatMessage;
import io.flinkmemory.api.CompactionConfig;
import io.flinkmemory.api.MemorySet;
import io.flinkmemory.api.MemorySetItem;
import io.flinkmemory.api.MemoryView;
import java.time.Instant;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.stream.Collectors;

/** One set, as calls to {@code memory/sets.py}. */
final class SetCalls implements MemorySet {
    private final Run run;
    private final Map<String, Object> settings;

    SetCalls(Run run, Map<String, Object> settings) {
        this.run = run;
        this.settings = settings;
    }

    /** The reads at a time, or with null now. */
    private final class View implements MemoryView {
        private final Instant time;

        View(Instant time) {
            this.time = time;
        }

        @Override
        public List<MemorySetItem> get(List<String> ids, Map<String, ?> filters, Integer limit) {
            return get(ids, filters, limit, null);
        }

        @Override
        public List<MemorySetItem> get(
                List<String> ids, Map<String, ?> filters, Integer limit, Map<String, ?> options) {
            Map<String, Object> arguments = Json.map("ids", ids, "filters", filters, "limit", limit, "as_of", time);
            arguments.putAll(Context.checked(options, List.of("order", "offset")));
            return items("get", arguments);
        }

        @Override
        public List<MemorySetItem> search(String query, int limit, Map<String, ?> filters, Map<String, ?> options) {
            Map<String, Object> arguments = Json.map("query", query, "limit", limit, "filters", filters, "as_of", time);
            arguments.putAll(Context.checked(options, List.of("min_reusability", "min_similarity", "as_of")));
            return items("search", arguments);
        }
    }

    @Override
    public List<String> addWith(List<?> items, AddOptions options) {
        return addWithOutcomes(items, options).ids();
    }

    @Override
    public AddResult addWithOutcomes(List<?> items, AddOptions options) {
        Map<String, Object> arguments = Json.map("items", items);
        arguments.putAll(options.toMap());
        Map<String, List<String>> result = call("add", arguments);
        return new AddResult(result.get("ids"), result.get("outcomes"));
    }

    @Override
    public MemoryView asOf(Instant time) {
        return new View(time);
    }

    @Override
    public List<MemorySetItem> get(List<String> ids, Map<String, ?> filters, Integer limit) {
        return asOf(null).get(ids, filters, limit);
    }

    @Override
    public List<MemorySetItem> get(List<String> ids, Map<String, ?> filters, Integer limit, Map<String, ?> options) {
        return asOf(null).get(ids, filters, limit, options);
    }

    @Override
    public List<MemorySetItem> search(String query, int limit, Map<String, ?> filters, Map<String, ?> options) {
        return asOf(null).search(query, limit, filters, options);
    }

    @Override
    public String context(String query, int tokenLimit) {
        return call("context", Json.map("query", query, "token_limit", tokenLimit));
    }

    @Override
    public List<MemorySetItem> history(String id) {
        return items("history", Json.map("id", id));
    }

    @Override
    public MemorySetItem update(String id, Object value, Map<String, ?> metadata) {
        return new MemorySetItem(call("update", Json.map("id", id, "value", value, "metadata", metadata)));
    }

    @Override
    public MemorySetItem setPinned(String id, boolean pinned) {
        return new MemorySetItem(call("update", Json.map("id", id, "pinned", pinned)));
    }

    @Override
    public List<String> retract(String attribute, String value, String subject, Instant at) {
        return call("retract", Json.map("attribute", attribute, "value", value, "subject", subject, "at", at));
    }

    @Override
    public void delete(List<String> ids) {
        call("delete", Json.map("ids", ids));
    }

    @Override
    public int size() {
        return call("size", Json.map());
    }

    @Override
    public String getName() {
        return (String) settings.get("name");
    }

    @Override
    public int getCapacity() {
        return settings.get("capacity") instanceof Integer capacity ? capacity : Integer.MAX_VALUE;
    }

    @Override
    public Class<?> getItemType() {
        return settings.get("item_type").equals("str") ? String.class : ChatMessage.class;
    }

    @Override
    public CompactionConfig getCompactionConfig() {
        return settings.get("compaction_config") instanceof Map<?, ?> config
                ? new CompactionConfig((String) config.get("model"), (Integer) config.get("limit"))
                : null;
    }

    @Override
    public boolean isShared() {
        return settings.get("scope").equals("agent");
    }

    @Override
    public boolean isReadOnly() {
        return (Boolean) settings.get("read_only");
    }

    private List<MemorySetItem> items(String method, Map<String, Object> arguments) {
        List<Map<String, Object>> found = call(method, arguments);
        return found.stream().map(MemorySetItem::new).collect(Collectors.toCollection(ArrayList::new));
    }

    private <T> T call(String method, Map<String, Object> arguments) {
        arguments.put("handle", settings.get("handle"));
        return run.call("set", method, arguments);
    }
}
