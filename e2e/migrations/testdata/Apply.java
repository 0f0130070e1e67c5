import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import org.flywaydb.core.Flyway;

/** Migrates for each line of "directory TAB url", and answers "result:" and then any error. */
public class Apply {
    public static void main(String[] args) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            String[] job = line.split("\t");
            try {
                Flyway.configure().locations("filesystem:" + job[0]).dataSource(job[1], null, null)
                        .baselineOnMigrate(true).validateMigrationNaming(true).load().migrate();
                System.out.println("result:");
            } catch (RuntimeException e) {
                System.out.println("result:" + e.toString().replace('\n', ' '));
            }
        }
    }
}
