package io.flinkmemory.runtime;

import java.io.Serializable;
import org.apache.flink.api.common.functions.RuntimeContext;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.operators.StreamingRuntimeContext;
import org.apache.flink.util.IOUtils;

/** Keeps a {@link PythonReader} open while a source's task runs, if the source needs one. */
final class SourcePython implements Serializable {
    private static final long serialVersionUID = 1L;

    private final JobPython python;
    private transient PythonFiles files;
    private transient PythonReader reader;

    SourcePython(boolean isNeeded, StreamExecutionEnvironment env) {
        python = isNeeded ? new JobPython(env.getConfiguration()) : null;
    }

    void open(RuntimeContext context) throws Exception {
        if (python != null) {
            files = python.open((StreamingRuntimeContext) context);
            reader = new PythonReader(files.createEnvironment().getConfig());
            reader.awaitStart();
        }
    }

    void close() throws Exception {
        IOUtils.closeAll(reader, files == null ? null : (AutoCloseable) files::close);
    }
}
