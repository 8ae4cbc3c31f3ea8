package io.flinkmemory.api;

import java.io.Serializable;
import java.util.Collections;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.flink.annotation.Internal;

/** Named values for one call, which never change: each setter returns a copy. */
@Internal
public abstract class Arguments implements Serializable {
    private static final long serialVersionUID = 1L;

    /** What has been set. */
    private final LinkedHashMap<String, Object> values;

    Arguments(Map<String, Object> values) {
        this.values = new LinkedHashMap<>(values);
    }

    final Map<String, Object> plus(String name, Object value) {
        Map<String, Object> more = new LinkedHashMap<>(values);
        more.put(name, value);
        return more;
    }

    /** {@return what has been set, under the names that the Python API uses} The map cannot be changed. */
    public final Map<String, Object> toMap() {
        return Collections.unmodifiableMap(values);
    }

    @Override
    public final boolean equals(Object other) {
        return other instanceof Arguments that && getClass() == that.getClass() && values.equals(that.values);
    }

    @Override
    public final int hashCode() {
        return values.hashCode();
    }
}
