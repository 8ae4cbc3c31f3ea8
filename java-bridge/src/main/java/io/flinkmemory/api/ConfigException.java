package io.flinkmemory.api;

/** A job file, an option, a resource or an action is wrong or missing. Its run is not tried again. */
public class ConfigException extends FlinkMemoryException {
    private static final long serialVersionUID = 1L;

    /**
     * Makes the exception.
     *
     * @param message what went wrong and what to do about it, without any memory text
     */
    public ConfigException(String message) {
        super(message);
    }
}
