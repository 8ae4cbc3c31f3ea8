package io.flinkmemory.runtime;

import java.util.ArrayList;
import org.apache.flink.streaming.api.operators.StreamOperatorFactory;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;

/** Opens a {@link Batch} again behind a {@link BatchingStep} in another task, in a job with chaining off. */
final class RelayStep extends SqlStep {
    private static final long serialVersionUID = 1L;

    private final ArrayList<Object> waiting = new ArrayList<>();

    RelayStep(StreamOperatorFactory<Object> planned) {
        super(planned);
    }

    @Override
    void enter(StreamRecord<Object> record) throws Exception {
        waiting.add(record.getValue());
        if (!BatchingStep.hasMore(record, 0)) {
            Batch.of(
                    () -> {
                        for (Object row : waiting) {
                            operator.processElement(new StreamRecord<>(row));
                        }
                    });
            waiting.clear();
        }
    }

    @Override
    void leave(StreamRecord<Object> record) {
        output.collect(record);
    }
}
