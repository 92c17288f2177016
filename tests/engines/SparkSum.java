import java.nio.file.Files;
import java.nio.file.Path;
import java.util.List;
import org.apache.spark.SparkConf;
import org.apache.spark.api.java.JavaSparkContext;

/** Writes a sum to the file that its argument names. Only a Java driver can run on a standalone Worker. */
public class SparkSum {
  public static void main(String[] arguments) throws Exception {
    try (var spark = new JavaSparkContext(new SparkConf().setAppName("sum"))) {
      Files.writeString(Path.of(arguments[0]), "" + spark.parallelize(List.of(1, 2), 1).reduce(Integer::sum));
    }
  }
}
