package io.flinkmemory.runtime;

import java.io.IOException;
import java.io.ObjectOutputStream;
import java.io.Serializable;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ReadableConfig;
import org.apache.flink.python.PythonOptions;
import org.apache.flink.python.util.PythonConfigUtil;
import org.apache.flink.streaming.api.operators.StreamingRuntimeContext;

/** The job's Python files and executable, for an embedded interpreter whatever its other operators use. */
final class JobPython implements Serializable {
    private static final long serialVersionUID = 1L;

    private final transient ReadableConfig clientConfig;
    private Configuration config;

    JobPython(ReadableConfig clientConfig) {
        this.clientConfig = clientConfig;
    }

    PythonFiles open(StreamingRuntimeContext context) throws Exception {
        if (JobPython.class.getClassLoader().getResource("pemja/core/PythonInterpreter.class") == null) {
            throw AgentFailure.forGood("This TaskManager cannot embed Python. " + Interpreter.CLASSPATH_ADVICE);
        }
        return new PythonFiles(config(), context);
    }

    private Configuration config() {
        if (clientConfig != null) {
            config = PythonConfigUtil.extractPythonConfiguration(clientConfig);
            config.set(PythonOptions.PYTHON_EXECUTION_MODE, "thread");
        }
        return config;
    }

    /** Read at submission, so that Python files which are added after the agent count too. */
    private void writeObject(ObjectOutputStream out) throws IOException {
        config();
        out.defaultWriteObject();
    }
}
