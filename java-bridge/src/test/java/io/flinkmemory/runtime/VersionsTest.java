package io.flinkmemory.runtime;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import java.util.Optional;
import org.apache.flink.util.ExceptionUtils;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;

class VersionsTest {
    @Test
    void anotherFlinkIsRefusedNamingThoseThatWork() {
        for (String version : List.of("1.19.3", "1.2.0", "2.30.0", "<unknown>")) {
            String problem = Versions.problemWithFlink(version).orElseThrow();
            assertTrue(problem.contains("Flink " + version) && problem.contains("1.20, 2.0"), problem);
        }
        for (String version : List.of("1.20.5", "2.2.1", "2.3.0", "2.3-SNAPSHOT")) {
            assertEquals(Optional.empty(), Versions.problemWithFlink(version));
        }
    }

    @Test
    void aTaskManagerTakesOnlyJobsOfItsOwnSeries() {
        Versions.checkTaskManager("2.3.9");
        var refused = assertThrows(RuntimeException.class, () -> Versions.checkTaskManager("2.2.1"));
        assertTrue(ExceptionUtils.stringifyException(refused).contains("was built with 2.2.1"));
    }

    @Test
    void anotherPemjaIsRefusedNamingTheOneThatWorks(@TempDir Path folder) throws IOException {
        String python = System.getProperty("test.python");
        Path installed = Files.createDirectory(folder.resolve("pemja-0.5.5.dist-info"));
        Files.writeString(installed.resolve("METADATA"), "Metadata-Version: 2.1\nName: pemja\nVersion: 0.5.5\n");
        Path older = folder.resolve("python");
        Files.writeString(older, "#!/bin/sh\nPYTHONPATH='%s' exec '%s' \"$@\"\n".formatted(folder, python));
        assertTrue(older.toFile().setExecutable(true));

        String problem = Versions.problemWith(older.toString()).orElseThrow();
        assertTrue(problem.contains("has pemja 0.5.5") && problem.contains("pemja 0.5.7"), problem);
        assertEquals(Optional.empty(), Versions.problemWith(python));
    }
}
