"""spark-submit jobs/backtest.py takes the flags of `rarecut backtest`."""

import sys

from rarecut.commands import main

if __name__ == "__main__":
    main(["backtest", *sys.argv[1:]])
