package io.flinkmemory.api;

/** A chat or embedding model failed, after its retries. */
public class ModelException extends FlinkMemoryException {
    private static final long serialVersionUID = 1L;

    /**
     * Makes the exception.
     *
     * @param message what went wrong and what to do about it, without any memory text
     */
    public ModelException(String message) {
        super(message);
    }
}
