package io.flinkmemory.api;

/** The model's reply was cut off or unreadable. This never means "nothing to remember". */
public class ExtractionException extends ModelException {
    private static final long serialVersionUID = 1L;

    /**
     * Makes the exception.
     *
     * @param message what went wrong and what to do about it, without any memory text
     */
    public ExtractionException(String message) {
        super(message);
    }
}
