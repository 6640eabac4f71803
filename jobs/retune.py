"""spark-submit jobs/retune.py takes the flags of `rarecut retune`."""

import sys

from rarecut.commands import main

if __name__ == "__main__":
    main(["retune", *sys.argv[1:]])
