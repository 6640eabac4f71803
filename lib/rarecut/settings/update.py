"""The settings of `update`."""

import datetime
from typing import Any

from rarecut.settings.jobs import RetuneSettings, ScoreSettings
from rarecut.settings.options import reworded
from rarecut.settings.steps import CheckSettings, HistorySettings, LabelSettings, TableSettings, WorkspaceSettings


class UpdateSettings(
    TableSettings, LabelSettings, CheckSettings, WorkspaceSettings, from_model={*LabelSettings.options} - {"as_of"}
):
    as_of: datetime.date | None = reworded(LabelSettings.as_of, "Leave out the rows of later days.")
    past: Any = reworded(HistorySettings.past)
    lists: dict[str, str] = reworded(ScoreSettings.lists)
    dry_run: bool = reworded(RetuneSettings.dry_run)
