"""spark-submit jobs/explain.py takes the flags of `rarecut explain`."""

import sys

from rarecut.commands import main

if __name__ == "__main__":
    main(["explain", *sys.argv[1:]])
