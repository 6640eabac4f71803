"""What the example notebooks need of their surroundings, on Databricks and as plain scripts."""

import argparse
import builtins
import tempfile
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rarecut.commands.session import new_session, require_pyspark
from rarecut.datasets import transactions
from rarecut.errors import RarecutError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


class Notebook:
    """`given` is the notebook's `globals()`. Each default is a widget on Databricks, and a flag anywhere else."""

    def __init__(self, given: dict[str, Any], **defaults: str) -> None:
        self._given = given
        defaults |= {"folder": ""}
        if "dbutils" in given:
            for name, default in defaults.items():
                given["dbutils"].widgets.text(name, default)
            self._settings = {name: given["dbutils"].widgets.get(name) for name in defaults}
        else:
            flags = argparse.ArgumentParser(allow_abbrev=False)
            for name, default in defaults.items():
                flags.add_argument(f"--{name}", default=default, help=f"default: {default or 'none'}")
            self._settings = vars(flags.parse_known_args()[0])  # Jupyter passes flags of its own

    def __getitem__(self, name: str) -> str:
        return self._settings[name]

    @cached_property
    def spark(self) -> "SparkSession":
        require_pyspark()
        return self._given.get("spark") or new_session({}, verbose=False)

    @cached_property
    def folder(self) -> str:
        """Where the notebook writes: a path that the workers see too."""
        if "dbutils" in self._given and not self["folder"]:
            raise RarecutError("The folder widget is empty. Set it to a path such as /Volumes/risk/models/trial.")
        return self["folder"] or tempfile.mkdtemp(prefix="rarecut-notebook-")

    def table(self) -> "DataFrame":
        """The table that the `table` setting names, or else `rows` made-up payments over 60 days."""
        from rarecut.lake import read_table

        if self["table"]:
            return read_table(self.spark, self["table"])
        return self.spark.createDataFrame(transactions(per_day=int(self["rows"]) // 60).to_pandas())

    def show(self, result: Any, name: str = "chart") -> None:
        """Show a result or a figure. A script prints the first, and saves the second in the folder."""
        if "displayHTML" in self._given and hasattr(result, "_repr_html_"):
            self._given["displayHTML"](result._repr_html_())
        elif display := getattr(builtins, "display", None):  # Jupyter
            display(result)
        elif hasattr(result, "savefig"):
            Path(self.folder).mkdir(parents=True, exist_ok=True)
            result.savefig(path := Path(self.folder, f"{name}.png"))
            print(f"Saved {path}")
        else:
            print(result.to_string() if hasattr(result, "to_string") else result)
