import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.ByteArrayOutputStream;
import java.io.FileInputStream;
import java.io.InputStream;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.util.Arrays;
import java.util.Queue;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.ConcurrentLinkedQueue;
import java.util.concurrent.Semaphore;
import org.apache.kafka.common.utils.internals.Exit;

/** Runs Kafka's command-line tools one after another, without a JVM's start for each. See ../README.md. */
public final class Tools {
    private Tools() {}

    public static void main(String[] args) throws Exception {
        // Which retries get a warning depends on timing.
        System.setProperty("org.slf4j.simpleLogger.defaultLogLevel", "error");
        var commands = new BufferedReader(new InputStreamReader(System.in, UTF_8));
        PrintStream results = System.out;
        for (String line = commands.readLine(); line != null; line = commands.readLine()) {
            String[] halves = line.split(" < ");
            var printed = new ByteArrayOutputStream();
            System.setOut(new PrintStream(printed, true, UTF_8));
            System.setErr(System.out);
            System.setIn(halves.length > 1 ? new FileInputStream(halves[1]) : InputStream.nullInputStream());
            int status = run(halves[0].split(" "));
            results.println(printed.toString(UTF_8) + "\n== exit " + status);
        }
        Runtime.getRuntime().halt(0);
    }

    private static int run(String[] words) throws ReflectiveOperationException {
        Method main = Class.forName("org.apache.kafka.tools." + words[0]).getMethod("main", String[].class);
        Queue<Runnable> hooks = new ConcurrentLinkedQueue<>();
        var status = new CompletableFuture<Integer>();
        Exit.setShutdownHookAdder((name, hook) -> hooks.add(hook));
        Exit.setExitProcedure((code, message) -> {
            hooks.forEach(Runnable::run);
            status.complete(code);
            // A tool counts on this never returning, and would catch an exception.
            new Semaphore(0).acquireUninterruptibly();
        });
        new Thread(() -> {
            try {
                main.invoke(null, (Object) Arrays.copyOfRange(words, 1, words.length));
                Exit.exit(0);
            } catch (InvocationTargetException | IllegalAccessException error) {
                error.printStackTrace();
                Exit.exit(1);
            }
        }, "main").start();
        return status.join();
    }
}
