package io.flinkmemory.runtime;

import java.io.Serializable;
import org.apache.flink.api.common.functions.RuntimeContext;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.streaming.api.operators.StreamingRuntimeContext;
import org.apache.flink.util.IOUtils;

/** Keeps a {@link PythonTimes} open while a source's task runs, if the source's records have times. */
final class SourceTimes implements Serializable {
    private static final long serialVersionUID = 1L;

    private final JobPython python;
    private transient PythonFiles files;
    private transient PythonTimes times;

    SourceTimes(MessageParser parser, StreamExecutionEnvironment env) {
        python = parser.readsTimes() ? new JobPython(env.getConfiguration()) : null;
    }

    void open(RuntimeContext context) throws Exception {
        if (python != null) {
            files = python.open((StreamingRuntimeContext) context);
            times = new PythonTimes(files.createEnvironment().getConfig());
            times.awaitStart();
        }
    }

    void close() throws Exception {
        IOUtils.closeAll(times, files == null ? null : (AutoCloseable) files::close);
    }
}
