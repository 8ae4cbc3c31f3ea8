package io.flinkmemory.api;

/** The base of this API's exceptions. If Python failed, the cause is a {@link PythonException}. */
public class FlinkMemoryException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    /**
     * Makes the exception.
     *
     * @param message what went wrong and what to do about it, without any memory text
     */
    public FlinkMemoryException(String message) {
        super(message);
    }
}
