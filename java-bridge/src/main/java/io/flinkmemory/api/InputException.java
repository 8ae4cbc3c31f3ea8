package io.flinkmemory.api;

/** A record, an argument or a filter is malformed, or is past a limit. Its run is not tried again. */
public class InputException extends FlinkMemoryException {
    private static final long serialVersionUID = 1L;

    /**
     * Makes the exception.
     *
     * @param message what went wrong and what to do about it, without any memory text
     */
    public InputException(String message) {
        super(message);
    }
}
