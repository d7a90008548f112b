"""How long `eqsat compare` with six models takes, against one `eqsat optimize`.

python benchmarks/compare_time.py TIMINGS.csv PROGRAM...
"""

import resource
import subprocess
import sys
from pathlib import Path

TARGET = 3


def cpu_seconds(*arguments):
    def spent():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    start = spent()
    subprocess.run([sys.executable, "-m", "eqsat", *arguments], check=True, capture_output=True)
    return spent() - start


def main(timings, *programs):
    models = ["ring", "bytes", "latency", "memory", "overlap", f"measured:{timings}"]
    print(f"{'CPU seconds':36}{'optimize':>9}{'compare':>9}{'ratio':>7}")
    ratios = []
    for program in programs:
        one = cpu_seconds("optimize", program)
        six = cpu_seconds("compare", program, "--cost", *models)
        ratios.append(six / one)
        print(f"{Path(program).name:36}{one:9.2f}{six:9.2f}{six / one:7.2f}", flush=True)
    return int(max(ratios) >= TARGET)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]) if sys.argv[2:] else __doc__)
