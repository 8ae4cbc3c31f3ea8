package io.flinkmemory.api;

/** A context, or something that it gave, was used after its run had finished, failed or timed out. */
public class RunClosedException extends FlinkMemoryException {
    private static final long serialVersionUID = 1L;

    /**
     * Makes the exception.
     *
     * @param message what went wrong and what to do about it, without any memory text
     */
    public RunClosedException(String message) {
        super(message);
    }
}
