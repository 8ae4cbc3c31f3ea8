package io.flinkmemory.runtime;

import java.io.ByteArrayOutputStream;
import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;

/**
 * Builds the bytes that cross to Python, where {@code runtime/formats/wire.py} reads them. Numbers are
 * big-endian. A byte string is its length and its bytes, and the length -1 stands for null.
 */
final class Wire {
    private final ByteArrayOutputStream out = new ByteArrayOutputStream(256);

    Wire number(long value) {
        out.writeBytes(ByteBuffer.allocate(Long.BYTES).putLong(value).array());
        return this;
    }

    Wire blob(byte[] data) {
        out.writeBytes(ByteBuffer.allocate(Integer.BYTES).putInt(data == null ? -1 : data.length).array());
        return data == null ? this : raw(data);
    }

    Wire text(String text) {
        return blob(text.getBytes(StandardCharsets.UTF_8));
    }

    Wire raw(byte[] data) {
        out.writeBytes(data);
        return this;
    }

    int size() {
        return out.size();
    }

    byte[] bytes() {
        return out.toByteArray();
    }

    static byte[] readBlob(ByteBuffer in) {
        int length = in.getInt();
        if (length < 0) {
            return null;
        }
        byte[] data = new byte[length];
        in.get(data);
        return data;
    }

    static String readText(ByteBuffer in) {
        return new String(readBlob(in), StandardCharsets.UTF_8);
    }
}
