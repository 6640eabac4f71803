"""spark-submit jobs/score.py takes the flags of `rarecut score`."""

import sys

from rarecut.commands import main

if __name__ == "__main__":
    main(["score", *sys.argv[1:]])
