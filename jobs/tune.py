"""spark-submit jobs/tune.py takes the flags of `rarecut tune`."""

import sys

from rarecut.commands import main

if __name__ == "__main__":
    main(["tune", *sys.argv[1:]])
