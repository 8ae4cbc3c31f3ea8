package io.flinkmemory.runtime;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertNull;

import org.apache.flink.streaming.api.watermark.Watermark;
import org.apache.flink.streaming.runtime.watermarkstatus.WatermarkStatus;
import org.junit.jupiter.api.Test;

class WatermarksTest {
    private final Watermarks watermarks = new Watermarks();

    @Test
    void aWatermarkAndAnIdleStatusWaitForEarlierRecordsOnly() throws Exception {
        long slow = watermarks.arrived(1);
        long quick = watermarks.arrived(2);
        watermarks.hold(new Watermark(20));
        watermarks.hold(WatermarkStatus.IDLE);
        watermarks.arrived(3);

        watermarks.finished(quick);
        assertNull(watermarks.release(time -> false));

        watermarks.finished(slow);
        assertEquals(new Watermark(20), watermarks.release(time -> false));
        assertEquals(WatermarkStatus.IDLE, watermarks.release(time -> false));
        assertNull(watermarks.release(time -> false));
    }

    @Test
    void ofWatermarksWithNoRecordBetweenThemOnlyTheLastIsKept() throws Exception {
        long record = watermarks.arrived(1);
        watermarks.hold(new Watermark(10));
        watermarks.hold(new Watermark(11));
        watermarks.finished(record);

        assertEquals(new Watermark(11), watermarks.release(time -> false));
        assertNull(watermarks.release(time -> false));
    }

    @Test
    void aWatermarkWaitsForTheRunsOfTheTimersThatItFires() throws Exception {
        long[] timer = {0};
        watermarks.hold(new Watermark(10));

        assertNull(watermarks.release(time -> (timer[0] = watermarks.arrived(time)) >= 0));
        assertNull(watermarks.release(time -> true));

        watermarks.finished(timer[0]);
        assertEquals(new Watermark(10), watermarks.release(time -> true));
    }
}
