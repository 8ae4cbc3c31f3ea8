package io.flinkmemory.runtime;

import static org.junit.jupiter.api.Assertions.assertEquals;

import java.util.ArrayList;
import java.util.List;
import org.junit.jupiter.api.Test;

class WatermarkHoldTest {
    private final WatermarkHold hold = new WatermarkHold();

    private List<Long> emittedAt(long watermark) {
        List<Long> emitted = new ArrayList<>();
        hold.reach(watermark);
        hold.advance(emitted::add);
        return emitted;
    }

    @Test
    void theWatermarkStaysBehindATimerUntilTheLastOfItsSecondHasGone() {
        hold.add(5_200);
        hold.add(5_700);
        assertEquals(List.of(3_000L), emittedAt(3_000));
        assertEquals(List.of(4_999L), emittedAt(9_000));

        hold.remove(5_200);
        assertEquals(List.of(), emittedAt(9_000));
        hold.remove(5_700);
        assertEquals(List.of(9_000L), emittedAt(9_000));
    }

    @Test
    void neitherALateTimerNorAnyAtTheEndHoldsIt() {
        emittedAt(9_000);
        hold.add(2_000);
        hold.add(20_000);
        assertEquals(List.of(12_000L), emittedAt(12_000));
        assertEquals(List.of(Long.MAX_VALUE), emittedAt(Long.MAX_VALUE));
    }
}
