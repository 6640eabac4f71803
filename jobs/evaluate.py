"""spark-submit jobs/evaluate.py takes the flags of `rarecut evaluate`."""

import sys

from rarecut.commands import main

if __name__ == "__main__":
    main(["evaluate", *sys.argv[1:]])
