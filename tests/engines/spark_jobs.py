"""One Spark application, which runs a job for each line that it reads and prints its result."""

import gc
import operator
import sys
import time

from pyspark import SparkContext


def shuffle(spark, seconds):
    def pair(number):
        time.sleep(seconds if number == 2 else 0)
        return 0, number

    return spark.parallelize([1, 2], 2).map(pair).reduceByKey(operator.add, 1).collect()[0][1]


with SparkContext(appName="jobs") as spark:
    for line in sys.stdin:
        print("=", shuffle(spark, float(line.split()[1])), flush=True)
        # A shuffle keeps its executors until nothing refers to it.
        gc.collect()
