package io.flinkmemory.api;

import org.apache.flink.annotation.Internal;

/** An exception as Python raised it. Its stack trace holds Python's frames. */
public final class PythonException extends RuntimeException {
    private static final long serialVersionUID = 1L;

    /** The Python class. */
    private final String pythonType;
    /** The whole message. */
    private final String pythonMessage;

    /**
     * Makes the exception. This is for the library's own use.
     *
     * @param pythonType the Python class
     * @param pythonMessage the whole message
     * @param printable whether {@link #getMessage} may include that message
     */
    @Internal
    public PythonException(String pythonType, String pythonMessage, boolean printable) {
        super(printable ? pythonType + ": " + pythonMessage : pythonType);
        this.pythonType = pythonType;
        this.pythonMessage = pythonMessage;
    }

    /** {@return the Python class, such as {@code flink_memory.errors.ModelError} or {@code KeyError}} */
    public String getPythonType() {
        return pythonType;
    }

    /** {@return the whole message} A library's message may quote a prompt, so {@link #getMessage} leaves it out. */
    public String getPythonMessage() {
        return pythonMessage;
    }
}
