import pickle

import pytest

from rarecut import RarecutError, RarecutWarning


@pytest.mark.parametrize("kind", [RarecutError, RarecutWarning])
@pytest.mark.parametrize(
    ("written", "in_python"),
    [
        ("--label-delay needs each row's day. Use --time.", "`label_delay` needs each row's day. Use `time`."),
        ("Pass --version 3, or use --scorer knn.", "Pass `version=3`, or use `scorer='knn'`."),
        ("--date 2025-01-01 has fewer than --min-rows 1,000.", "`date` 2025-01-01 has fewer than `min_rows` 1,000."),
        ("Use --csv-option 'sep=;'.", "Use `csv_options={'sep': ';'}`."),
        ("Add --csv-option locale=de-DE.", "Add `csv_options={'locale': 'de-DE'}`."),
        ("No column '--id' in /data/--old.", "No column '--id' in /data/--old."),
        ("Run `rarecut models --promote 2`.", "Run `rarecut models --promote 2`."),
    ],
)
def test_python_sees_keywords_and_the_command_line_flags(kind, written, in_python):
    raised = pickle.loads(pickle.dumps(kind(written)))
    assert (str(raised), raised.with_flags) == (in_python, written)
