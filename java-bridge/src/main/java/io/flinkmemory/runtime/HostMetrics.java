package io.flinkmemory.runtime;

import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import java.util.concurrent.atomic.AtomicReference;
import java.util.function.DoubleConsumer;
import org.apache.flink.metrics.Counter;
import org.apache.flink.metrics.Gauge;
import org.apache.flink.metrics.Histogram;
import org.apache.flink.metrics.MetricGroup;
import org.apache.flink.runtime.metrics.DescriptiveStatisticsHistogram;

/** Shows the host's readings as Flink metrics. A dot in a name starts a group. */
final class HostMetrics {
    private static final byte COUNTER = 0, GAUGE = 1;
    private static final int WINDOW = 1024;

    private final MetricGroup root;
    private final Progress progress;
    private final Map<String, DoubleConsumer> registered = new HashMap<>();

    HostMetrics(MetricGroup root, Progress progress) {
        this.progress = progress;
        this.root = root;
        // An alert needs its counter to exist before the first failure.
        for (String name :
                new String[] {
                    "runs.failed",
                    "runs.retries",
                    "extractions.empty",
                    "extractions.failed",
                    "extractions.texts_failed",
                    "background.failures"
                }) {
            metric(COUNTER, name);
        }
    }

    <T> void gauge(String name, Gauge<T> gauge) {
        group(name).gauge(leaf(name), gauge);
    }

    void read(ByteBuffer in) {
        metric(in.get(), Wire.readText(in)).accept(in.getDouble());
    }

    /** A gauge that the operator itself sets. */
    DoubleConsumer gauge(String name) {
        return metric(GAUGE, name);
    }

    private DoubleConsumer metric(byte kind, String name) {
        return registered.computeIfAbsent(kind + name, unused -> register(kind, name));
    }

    private DoubleConsumer register(byte kind, String name) {
        if (kind == COUNTER) {
            Counter counter = group(name).counter(leaf(name));
            boolean modelCalls = name.equals("model.calls");
            return total -> {
                long more = (long) total - counter.getCount();
                counter.inc(more);
                if (modelCalls) {
                    progress.add(Progress.Count.MODEL_CALLS, more);
                } else if (name.startsWith("usage.")
                        || name.startsWith("extractions.texts_")
                        || name.equals("records.forgotten")) {
                    progress.addUsage(name, more);
                }
            };
        }
        if (kind == GAUGE) {
            AtomicReference<Double> latest = new AtomicReference<>(0.0);
            gauge(name, latest::get);
            DoubleConsumer show = latest::set;
            return name.startsWith("runs.waiting_for_") ? show.andThen(progress.level(leaf(name))) : show;
        }
        Histogram histogram = group(name).histogram(leaf(name), new DescriptiveStatisticsHistogram(WINDOW));
        return sample -> histogram.update(Math.round(sample));
    }

    private MetricGroup group(String name) {
        MetricGroup group = root;
        String[] parts = name.split("\\.", -1);
        for (int i = 0; i < parts.length - 1; i++) {
            group = group.addGroup(parts[i]);
        }
        return group;
    }

    private static String leaf(String name) {
        return name.substring(name.lastIndexOf('.') + 1);
    }
}
