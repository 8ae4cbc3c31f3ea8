package io.flinkmemory.runtime;

import java.io.Serializable;
import java.math.BigDecimal;
import java.math.RoundingMode;
import java.text.Normalizer;
import java.time.DateTimeException;
import java.time.Instant;
import java.time.LocalDate;
import java.time.LocalDateTime;
import java.time.LocalTime;
import java.time.OffsetDateTime;
import java.time.ZoneId;
import java.time.ZoneOffset;
import java.time.ZonedDateTime;
import java.time.format.DateTimeFormatter;
import java.time.format.DateTimeFormatterBuilder;
import java.time.format.ResolverStyle;
import java.time.temporal.ChronoField;
import java.time.temporal.ChronoUnit;
import java.time.temporal.TemporalAccessor;
import java.time.temporal.TemporalQueries;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.function.Consumer;
import java.util.regex.Matcher;
import java.util.regex.Pattern;

/** Reads a message's time as {@code inputs/times.py} does. What it cannot be sure of, it refuses. */
public final class MessageTimes implements Serializable {
    private static final long serialVersionUID = 1L;

    private static final Map<String, Long> MILLIS_PER_UNIT =
            Map.of("epoch-seconds", 1000L, "epoch-millis", 1L, "spreadsheet", 86_400_000L);
    private static final Pattern NUMBER = Pattern.compile("-?\\d+(\\.\\d+)?([eE][-+]?\\d\\d?)?");
    private static final Pattern COMPACT = Pattern.compile("(19|20)\\d{6}(\\d{4}|\\d{6})?");
    private static final Pattern NUMERIC_DATE =
            Pattern.compile("(\\d{4}|\\d\\d?)([-/.]) ?(\\d\\d?)\\2 ?(\\d{4}|\\d\\d?)(?![\\d:])[Tt_, ]*(.*)");
    private static final Pattern DIRECTIVE = Pattern.compile("%.|[^%]", Pattern.DOTALL);

    /** The spellings that need no time-format. The first is what a numeric date is rewritten to. */
    private static final List<DateTimeFormatter> USUAL =
            List.of(
                    usual("uuuu-M-d"),
                    usual("[EEEE][EEE][,][ ]d [MMMM][MMM] uuuu"),
                    usual("[EEEE][EEE][,][ ][MMMM][MMM] d[,] uuuu"));

    private final String dateOrder;
    private final String format;
    private final ZoneId zone;
    private transient DateTimeFormatter pattern;

    /**
     * The source's time settings.
     *
     * @param dateOrder its date-order, or null
     * @param format its time-format, or null
     * @param zone the zone of times that name none
     */
    public MessageTimes(String dateOrder, String format, String zone) {
        this.dateOrder = dateOrder;
        this.format = format;
        this.zone = ZoneId.of(zone);
        if (format != null && format.contains("%")) {
            pattern = strptime(format);
        }
    }

    /** The exception's message completes "The time ...", and quotes only digits and signs. */
    OffsetDateTime read(String written) throws BadMessage {
        String text = Normalizer.normalize(written.strip(), Normalizer.Form.NFKC);
        try {
            OffsetDateTime moment = text.length() <= 100 ? parse(text) : null;
            if (moment != null && moment.getYear() >= 1 && moment.getYear() <= 9999) {
                return moment.truncatedTo(ChronoUnit.MICROS);
            }
        } catch (DateTimeException | ArithmeticException unreadable) {
            // The library's own words would quote the message.
        }
        throw new BadMessage(
                "The time "
                        + (text.matches("[\\d\\-+:/., TZE]{1,40}") ? text + " " : "")
                        + "is not a readable date. "
                        + (format == null
                                ? "Write it like 2025-03-14T09:30:00Z, or set the source's time-format."
                                : "It must fit the time-format '" + format + "'."));
    }

    /** As Python's {@code isoformat} writes it. */
    static String iso(OffsetDateTime moment) {
        return DateTimeFormatter.ofPattern(
                        moment.getNano() == 0 ? "uuuu-MM-dd'T'HH:mm:ssxxxxx" : "uuuu-MM-dd'T'HH:mm:ss.SSSSSSxxxxx")
                .format(moment);
    }

    private OffsetDateTime parse(String text) throws BadMessage {
        boolean number = NUMBER.matcher(text).matches();
        if (format != null && MILLIS_PER_UNIT.containsKey(format)) {
            return number ? counted(new BigDecimal(text)) : null;
        }
        if (format != null) {
            pattern = pattern == null ? strptime(format) : pattern;
            return moment(pattern.parse(text));
        }
        if (number) {
            return bySize(text);
        }
        Matcher date = NUMERIC_DATE.matcher(text);
        if (date.matches()) {
            return moment(USUAL.get(0).parse((yearFirst(date) + " " + date.group(5)).strip()));
        }
        try {
            return moment(USUAL.get(1).parse(text));
        } catch (DateTimeException notDayFirst) {
            return moment(USUAL.get(2).parse(text));
        }
    }

    private OffsetDateTime counted(BigDecimal count) {
        long millis = rounded(count.multiply(BigDecimal.valueOf(MILLIS_PER_UNIT.get(format))));
        return format.equals("spreadsheet")
                ? inZone(LocalDateTime.of(1899, 12, 30, 0, 0).plus(millis, ChronoUnit.MILLIS))
                : Instant.ofEpochMilli(millis).atOffset(ZoneOffset.UTC);
    }

    private OffsetDateTime bySize(String text) throws BadMessage {
        if (COMPACT.matcher(text).matches()) {
            try {
                return moment(strptime("%Y%m%d%H%M%S").parse((text + "000000").substring(0, 14)));
            } catch (DateTimeException notADate) {
                // Then it is a count.
            }
        }
        // Seconds, milliseconds, microseconds and nanoseconds do not overlap between 1973 and 5138.
        for (int digits = 0; digits <= 9; digits += 3) {
            BigDecimal seconds = new BigDecimal(text).movePointLeft(digits);
            if (seconds.doubleValue() >= 1e8 && seconds.doubleValue() < 1e11) {
                long micros = rounded(seconds.movePointRight(6));
                return Instant.EPOCH.plus(micros, ChronoUnit.MICROS).atOffset(ZoneOffset.UTC);
            }
        }
        throw new BadMessage(
                "The time "
                        + text.substring(0, Math.min(text.length(), 40))
                        + " could count several things. Set the source's time-format: epoch-seconds, epoch-millis,"
                        + " spreadsheet.");
    }

    private String yearFirst(Matcher date) throws BadMessage {
        String first = date.group(1), second = date.group(3), third = date.group(4);
        String order = first.length() == 4 ? "year-first" : dateOrder;
        if (order == null) {
            int a = Integer.parseInt(first), b = Integer.parseInt(second);
            if (date.group(2).equals("-") && third.length() < 4 || a != b && Math.max(a, b) <= 12) {
                throw new BadMessage(
                        "The time "
                                + date.group().substring(0, date.end(4))
                                + " could be day-first or month-first"
                                + (third.length() < 4 ? " or year-first" : "")
                                + ". Set the source's date-order to the right one.");
            }
            order = b > 12 ? "month-first" : "day-first";
        }
        return switch (order) {
            case "year-first" -> fullYear(first) + "-" + second + "-" + third;
            case "month-first" -> fullYear(third) + "-" + first + "-" + second;
            default -> fullYear(third) + "-" + second + "-" + first;
        };
    }

    private static String fullYear(String year) {
        return year.length() != 2 ? year : (Integer.parseInt(year) < 69 ? "20" : "19") + year;
    }

    private OffsetDateTime moment(TemporalAccessor parsed) {
        LocalTime time = parsed.query(TemporalQueries.localTime());
        if (time == null && parsed.isSupported(ChronoField.HOUR_OF_AMPM)) {
            throw new DateTimeException("The hour lacks AM or PM.");
        }
        LocalDateTime local = LocalDate.from(parsed).atTime(Objects.requireNonNullElse(time, LocalTime.MIDNIGHT));
        ZoneOffset offset = parsed.query(TemporalQueries.offset());
        return offset == null ? inZone(local) : local.atOffset(offset);
    }

    private OffsetDateTime inZone(LocalDateTime local) {
        return local.atOffset(ZonedDateTime.of(local, zone).getOffset());
    }

    private static long rounded(BigDecimal number) {
        return number.setScale(0, RoundingMode.HALF_EVEN).longValueExact();
    }

    private static DateTimeFormatter usual(String date) {
        return formatter(
                builder -> {
                    builder.appendPattern(date + "[,][ h:mm[:ss][ ]a][ H:mm[:ss]");
                    builder.optionalStart().appendFraction(ChronoField.NANO_OF_SECOND, 1, 9, true).optionalEnd();
                    builder.appendPattern("][ ][XXXXX][XXXX][X]");
                    builder.optionalStart().appendOffset("+HHMM", "GMT").optionalEnd();
                    builder.optionalStart().appendOffset("+HHMM", "UTC").optionalEnd();
                });
    }

    private static DateTimeFormatter strptime(String format) {
        List<String> parts = DIRECTIVE.matcher(format).results().map(found -> found.group()).toList();
        return formatter(
                builder -> {
                    for (int at = 0; at < parts.size(); at++) {
                        // Numbers with nothing between them have a fixed width. Others may drop their leading zero.
                        boolean packed = isNumber(parts, at - 1) || isNumber(parts, at + 1);
                        append(builder, parts.get(at), packed);
                    }
                });
    }

    private static boolean isNumber(List<String> parts, int at) {
        return at >= 0 && at < parts.size() && parts.get(at).matches("%[YymdjHIMSf]");
    }

    private static void append(DateTimeFormatterBuilder builder, String part, boolean packed) {
        switch (part) {
            case "%Y" -> builder.appendValue(ChronoField.YEAR, 4);
            case "%y" -> builder.appendValueReduced(ChronoField.YEAR, 2, 2, 1969);
            case "%m" -> builder.appendPattern(packed ? "MM" : "M");
            case "%d" -> builder.appendPattern(packed ? "dd" : "d");
            case "%j" -> builder.appendPattern(packed ? "DDD" : "D");
            case "%H" -> builder.appendPattern(packed ? "HH" : "H");
            case "%I" -> builder.appendPattern(packed ? "hh" : "h");
            case "%M" -> builder.appendPattern(packed ? "mm" : "m");
            case "%S" -> builder.appendPattern(packed ? "ss" : "s");
            case "%f" -> builder.appendFraction(ChronoField.NANO_OF_SECOND, 1, 6, false);
            case "%p" -> builder.appendPattern("a");
            case "%b" -> builder.appendPattern("MMM");
            case "%B" -> builder.appendPattern("MMMM");
            case "%a" -> builder.appendPattern("EEE");
            case "%A" -> builder.appendPattern("EEEE");
            case "%z" -> builder.appendPattern("[XXXXX][XXXX]");
            case "%%" -> builder.appendLiteral('%');
            default -> {
                if (part.startsWith("%")) {
                    throw new AgentFailure(
                            "A Kafka source cannot read the time-format's "
                                    + part
                                    + ". It knows %Y %y %m %d %j %H %I %M %S %f %p %b %B %a %A %z.");
                }
                builder.appendLiteral(part);
            }
        }
    }

    private static DateTimeFormatter formatter(Consumer<DateTimeFormatterBuilder> parts) {
        DateTimeFormatterBuilder builder = new DateTimeFormatterBuilder().parseCaseInsensitive();
        parts.accept(builder);
        return builder.toFormatter(Locale.US).withResolverStyle(ResolverStyle.STRICT);
    }
}
