package io.flinkmemory.runtime;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.watermarkstatus.WatermarkStatus;
import org.junit.jupiter.api.Test;

class WatermarksTest {
    private final Watermarks watermarks = new Watermarks();

    @Test
    void aWatermarkAndAnIdleStatusWaitForEarlierRecordsOnly() {
        long slow = watermarks.arrived(1);
        long quick = watermarks.arrived(2);
        watermarks.hold(new Watermark(20));
        watermarks.hold(WatermarkStatus.IDLE);
        watermarks.arrived(3);

        watermarks.finished(quick);
        assertNull(watermarks.release());

        watermarks.finished(slow);
        assertEquals(new Watermark(20), watermarks.release());
        assertEquals(WatermarkStatus.IDLE, watermarks.release());
        assertNull(watermarks.release());
    }

    @Test
    void ofWatermarksWithNoRecordBetweenThemOnlyTheLastIsKept() {
        long record = watermarks.arrived(1);
        watermarks.hold(new Watermark(10));
        watermarks.hold(new Watermark(11));
        watermarks.finished(record);

        assertEquals(new Watermark(11), watermarks.release());
        assertNull(watermarks.release());
    }
}
