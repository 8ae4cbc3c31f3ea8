package io.flinkmemory.api;

import java.util.Collections;
import java.util.Locale;
import java.util.Map;
import org.apache.flink.annotation.Internal;

/**
 * A fact that is already extracted, so that adding it calls no chat model. Each setter returns a copy. A fact is
 * checked when it is added.
 *
 * <pre>{@code profile.add(new Fact("allergy", "peanuts").many().pinned());}</pre>
 */
public final class Fact extends Arguments {
    private static final long serialVersionUID = 1L;

    /** What a fact is about. */
    public enum Kind {
        /** Something that holds, such as where the user lives. This is the default. */
        SEMANTIC,
        /** Something that happened. */
        EPISODIC,
        /** How something is to be done. */
        PROCEDURAL
    }

    /**
     * Makes a fact about the user, which replaces the attribute's older value.
     *
     * @param attribute what the fact is about, such as {@code city}; or null for a plain statement
     * @param value the value, such as {@code Berlin}, which must not be empty
     */
    public Fact(String attribute, String value) {
        this(new Fact(Collections.singletonMap("attribute", attribute)).plus("value", value));
    }

    /**
     * Makes a fact from its fields. This is for the library's own use.
     *
     * @param values the fields, under the names that the Python API uses
     */
    @Internal
    public Fact(Map<String, Object> values) {
        super(values);
    }

    /**
     * Says whom the fact is about.
     *
     * @param subject a name, or a relation such as {@code brother}. The default is {@code user}
     * @return a copy with this setting
     */
    public Fact subject(String subject) {
        return new Fact(plus("subject", subject));
    }

    /**
     * Lets the attribute's values stand side by side, as allergies do.
     *
     * @return a copy with this setting
     */
    public Fact many() {
        return new Fact(plus("many", true));
    }

    /**
     * Pins the fact. It then never expires, is never summarised, and is in every {@link MemorySet#context}.
     *
     * @return a copy with this setting
     */
    public Fact pinned() {
        return new Fact(plus("pinned", true));
    }

    /**
     * Says what kind of fact this is.
     *
     * @param kind the kind. The default is {@link Kind#SEMANTIC}
     * @return a copy with this setting
     */
    public Fact kind(Kind kind) {
        return new Fact(plus("kind", kind.name().toLowerCase(Locale.ROOT)));
    }

    /**
     * Says how likely the fact is to matter again.
     *
     * @param reusability from 0, for not at all, to 10
     * @return a copy with this setting
     */
    public Fact reusability(int reusability) {
        return new Fact(plus("reusability", reusability));
    }

    /**
     * Says how the fact reads in searches and prompts.
     *
     * @param text the wording. The default is {@code attribute: value}
     * @return a copy with this setting
     */
    public Fact text(String text) {
        return new Fact(plus("text", text));
    }
}
