package io.flinkmemory.runtime;

import java.io.Serializable;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.nio.ByteBuffer;
import java.time.DateTimeException;
import java.time.Instant;
import java.time.LocalDateTime;
import java.time.OffsetDateTime;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.time.format.DateTimeFormatter;
import java.time.temporal.ChronoUnit;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/**
 * Reads a message's time by the grammar of {@code inputs/times.py}. Python does the reading, except for strict
 * ISO 8601 and epoch numbers, which are too common to wait for the interpreter lock.
 */
public final class MessageTimes implements Serializable {
    private static final long serialVersionUID = 1L;

    private static final Pattern ISO =
            Pattern.compile(
                    "(?!0000)(\\d{4}-\\d\\d-\\d\\d)[T ](\\d\\d:\\d\\d:\\d\\d(?:\\.\\d{1,9})?)(Z|[-+]\\d\\d:\\d\\d)?");
    private static final Pattern SECONDS = Pattern.compile("[1-9]\\d{9}"), MILLIS = Pattern.compile("[1-9]\\d{12}");

    /** Seconds with a fraction, which Java prints as in 1.7419446005E9. */
    private static final Pattern FRACTIONAL = Pattern.compile("[1-9](\\d{9}\\.\\d{1,9}|\\.\\d{1,18}E9)");

    /** As Python's {@code isoformat} writes a time. */
    private static final DateTimeFormatter TO_SECONDS = DateTimeFormatter.ofPattern("uuuu-MM-dd'T'HH:mm:ssxxxxx"),
            TO_MICROS = DateTimeFormatter.ofPattern("uuuu-MM-dd'T'HH:mm:ss.SSSSSSxxxxx");

    private final byte[] reader;
    private final String format;
    private final ZoneId zone;

    /** An event time, and the text that replaces it in the record. */
    record Time(long millis, String iso) {
        static Time of(OffsetDateTime exact) {
            OffsetDateTime moment = exact.truncatedTo(ChronoUnit.MICROS);
            return new Time(
                    moment.toInstant().toEpochMilli(), moment.format(moment.getNano() == 0 ? TO_SECONDS : TO_MICROS));
        }
    }

    /**
     * The source's time settings.
     *
     * @param reader its pickled {@code TimeReader}
     * @param format its time-format, or null
     * @param zone the zone of times that name none
     */
    public MessageTimes(byte[] reader, String format, String zone) {
        this.reader = reader;
        this.format = format;
        this.zone = ZoneId.of(zone);
    }

    Time read(String text) throws BadMessage, InterruptedException {
        if ((format == null || format.equals("epoch-seconds")) && SECONDS.matcher(text).matches()) {
            return Time.of(Instant.ofEpochSecond(Long.parseLong(text)).atOffset(ZoneOffset.UTC));
        }
        if ((format == null || format.equals("epoch-millis")) && MILLIS.matcher(text).matches()) {
            return Time.of(Instant.ofEpochMilli(Long.parseLong(text)).atOffset(ZoneOffset.UTC));
        }
        if (format == null && FRACTIONAL.matcher(text).matches()) {
            long micros = new BigDecimal(text).movePointRight(6).setScale(0, RoundingMode.HALF_EVEN).longValue();
            return Time.of(Instant.EPOCH.plus(micros, ChronoUnit.MICROS).atOffset(ZoneOffset.UTC));
        }
        Matcher iso = ISO.matcher(text);
        if (format == null && iso.matches()) {
            try {
                LocalDateTime local = LocalDateTime.parse(iso.group(1) + "T" + iso.group(2));
                return Time.of(
                        local.atOffset(
                                iso.group(3) == null ? local.atZone(zone).getOffset() : ZoneOffset.of(iso.group(3))));
            } catch (DateTimeException notStrict) {
                // Python reads it, or says what is wrong with it.
            }
        }
        ByteBuffer reply = PythonReader.read("read_time", new Wire().blob(reader).text(text));
        long millis = reply.getLong();
        if (millis == Protocol.NO_TIMESTAMP) {
            throw new BadMessage(Wire.readText(reply));
        }
        return new Time(millis, Wire.readText(reply));
    }
}
