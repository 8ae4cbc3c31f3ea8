package io.flinkmemory.runtime;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import org.apache.flink.streaming.api.operators.AbstractStreamOperatorFactory;
import org.apache.flink.streaming.api.operators.OneInputStreamOperator;
import org.apache.flink.streaming.api.operators.OneInputStreamOperatorFactory;
import org.apache.flink.streaming.api.operators.Output;
import org.apache.flink.streaming.api.operators.StreamOperator;
import org.apache.flink.streaming.api.operators.StreamOperatorFactory;
import org.apache.flink.streaming.api.operators.StreamOperatorFactoryUtil;
import org.apache.flink.streaming.api.operators.StreamOperatorParameters;
import org.apache.flink.streaming.runtime.streamrecord.StreamRecord;
import org.apache.flink.streaming.runtime.tasks.StreamTask;
import org.apache.flink.table.runtime.operators.bundle.AbstractMapBundleOperator;
import org.apache.flink.util.function.ThrowingConsumer;

/**
 * Stands in for an operator that Flink SQL has planned, and sees each record that enters or leaves it. All else, such
 * as its state, is the operator's own. Flink deserializes a factory for each subtask, so its fields are the subtask's.
 */
abstract class SqlStep extends AbstractStreamOperatorFactory<Object>
        implements OneInputStreamOperatorFactory<Object, Object> {
    private static final long serialVersionUID = 1L;

    final StreamOperatorFactory<Object> planned;
    transient OneInputStreamOperator<Object, Object> operator;
    transient Output<StreamRecord<Object>> output;

    SqlStep(StreamOperatorFactory<Object> planned) {
        this.planned = planned;
        setChainingStrategy(planned.getChainingStrategy());
    }

    /** Takes the place of the operator's {@code processElement}. */
    abstract void enter(StreamRecord<Object> record) throws Exception;

    /** Takes the place of its output's {@code collect}. */
    abstract void leave(StreamRecord<Object> record) throws Exception;

    /** Flink's own operator, even if other steps stand in for it too. */
    Object innermost() {
        return planned instanceof SqlStep inner ? inner.innermost() : operator;
    }

    void endMiniBatch() throws Exception {
        if (innermost() instanceof AbstractMapBundleOperator<?, ?, ?, ?> batching) {
            batching.finishBundle();
        }
    }

    @Override
    @SuppressWarnings("unchecked")
    public <T extends StreamOperator<Object>> T createStreamOperator(StreamOperatorParameters<Object> parameters) {
        output = parameters.getOutput();
        operator =
                StreamOperatorFactoryUtil.<Object, OneInputStreamOperator<Object, Object>>createOperator(
                                planned,
                                (StreamTask<Object, ?>) parameters.getContainingTask(),
                                parameters.getStreamConfig(),
                                intercepted(Output.class, output, "collect", this::leave),
                                parameters.getOperatorEventDispatcher())
                        .f0;
        return (T) intercepted(OneInputStreamOperator.class, operator, "processElement", this::enter);
    }

    @Override
    @SuppressWarnings("rawtypes")
    public Class<? extends StreamOperator> getStreamOperatorClass(ClassLoader classLoader) {
        return planned.getStreamOperatorClass(classLoader);
    }

    /** A proxy, since these interfaces have other methods in each release of Flink. */
    @SuppressWarnings("unchecked")
    private static <T> T intercepted(
            Class<?> type, T target, String name, ThrowingConsumer<StreamRecord<Object>, Exception> instead) {
        return (T)
                Proxy.newProxyInstance(
                        type.getClassLoader(),
                        new Class<?>[] {type},
                        (proxy, method, arguments) -> {
                            if (method.getName().equals(name) && arguments.length == 1) {
                                instead.accept((StreamRecord<Object>) arguments[0]);
                                return null;
                            }
                            try {
                                return method.invoke(target, arguments);
                            } catch (InvocationTargetException thrown) {
                                throw thrown.getCause();
                            }
                        });
    }
}
