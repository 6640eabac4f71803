"""spark-submit jobs/train.py takes the flags of `rarecut train`."""

import sys

from rarecut.commands import main

if __name__ == "__main__":
    main(["train", *sys.argv[1:]])
