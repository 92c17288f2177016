import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.file.Files;
import java.nio.file.Path;
import org.apache.flink.api.common.RuntimeExecutionMode;
import org.apache.flink.api.common.typeinfo.Types;
import org.apache.flink.api.java.functions.KeySelector;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/** Runs a job for each line that it reads, and prints its result. Arguments: the REST port, and a folder with its jar. */
public class FlinkJobs {
  static class Itself implements KeySelector<Long, Long> {
    public Long getKey(Long number) {
      return number;
    }
  }

  public static void main(String[] arguments) throws Exception {
    var folder = arguments[1];
    var lines = new BufferedReader(new InputStreamReader(System.in));
    DataStream<Long> cached = null;
    for (String line; (line = lines.readLine()) != null; ) {
      var words = line.split(" ");
      var flink = StreamExecutionEnvironment.createRemoteEnvironment(
          "127.0.0.1", Integer.parseInt(arguments[0]), new Configuration(), folder + "/jobs.jar");
      flink.setParallelism(2);
      flink.setRuntimeMode(words[0].equals("stream") ? RuntimeExecutionMode.STREAMING : RuntimeExecutionMode.BATCH);
      DataStream<Long> numbers = flink.fromSequence(1, 2);
      if (words[0].equals("cache")) {
        if (cached == null) {
          cached = numbers.map(number -> {
            Files.createTempFile(Path.of(folder), "computed", "");
            return number;
          }).returns(Types.LONG).cache();
        }
        numbers = cached;
      } else {
        var millis = (long) (1000 * Double.parseDouble(words[1]));
        // By key, since one task may take both splits of the source.
        numbers = numbers.partitionCustom((Long key, int count) -> (int) (key % count), new Itself()).map(number -> {
          Thread.sleep(number == 2 ? millis : 0);
          return number;
        }).returns(Types.LONG);
      }
      var sums = numbers.keyBy(number -> 0, Types.INT).reduce(Long::sum).setParallelism(1).executeAndCollect(10);
      System.out.println("= " + sums.get(sums.size() - 1));
    }
    System.exit(0);
  }
}
