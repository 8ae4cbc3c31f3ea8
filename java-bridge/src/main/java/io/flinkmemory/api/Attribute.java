package io.flinkmemory.api;

import java.util.Collections;
import java.util.Map;

/**
 * Something that a set expects to learn. What it declares overrides what a model or a {@link Fact} says. Each setter
 * returns a copy.
 *
 * <pre>{@code new SetOptions().attributes(new Attribute("city"), new Attribute("allergy").many().pinned())}</pre>
 */
public final class Attribute extends Arguments {
    private static final long serialVersionUID = 1L;

    /**
     * Declares an attribute whose newest value holds.
     *
     * @param name its name, such as {@code city}. Letter case makes no difference, and spaces and hyphens count as
     *     underscores
     */
    public Attribute(String name) {
        this(Collections.<String, Object>singletonMap("name", name));
    }

    private Attribute(Map<String, Object> values) {
        super(values);
    }

    /**
     * Lets its values stand side by side, as allergies do.
     *
     * @return a copy with this setting
     */
    public Attribute many() {
        return new Attribute(plus("many", true));
    }

    /**
     * Makes its facts {@linkplain Fact#pinned() pinned}.
     *
     * @return a copy with this setting
     */
    public Attribute pinned() {
        return new Attribute(plus("pinned", true));
    }

    /**
     * Describes it to the model that extracts facts.
     *
     * @param description a few words, such as {@code where the user lives}
     * @return a copy with this setting
     */
    public Attribute description(String description) {
        return new Attribute(plus("description", description));
    }

    /**
     * Says what a value asserts. A small model's judge keeps a value only if the message implies that.
     *
     * @param claim an English sentence in the first person, such as <code>I drive a {}.</code>
     * @return a copy with this setting
     */
    public Attribute claim(String claim) {
        return new Attribute(plus("claim", claim));
    }
}
