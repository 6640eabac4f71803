"""The names of the columns that rarecut adds beside a user's while it works."""

KIND = "_rarecut_kind"  # int: 0 is the normal class, 1 and up the rare kinds, null unknown
ID = "_rarecut_id"  # string: the row's id, or what stands for it
KEY = "_rarecut_key"  # long: a hash of the row's identity, for samples and folds
SCORE = "_rarecut_score"  # double; null for a row that has none
WEIGHT = "_rarecut_weight"  # double, above 0
GROUP = "_rarecut_group"  # long: a hash of the group, 0 for none
TIME = "_rarecut_time"  # double: seconds, or a numeric time column's own value; null for none
AMOUNT = "_rarecut_amount"  # the money at stake, where a column is named for it
DAY = "_rarecut_day"  # date, in the model's zone, where the time column has days
SEGMENT = "_rarecut_segment"  # the segment column as it is, where a policy has one
CASE = "_rarecut_case"  # long: a hash of the case, null for none
RULE = "_rarecut_rule"  # int: the precedence of the rule that decides the row: above 0 to alert, below to pass, or 0
CLUSTER = "_rarecut_cluster"  # int: rows that may repeat each other's evidence share one
FINGERPRINT = "_rarecut_fingerprint"  # long: by which a scorer with no days knows its training rows again
MATURED = "_rarecut_matured"  # boolean: the row is old enough for its label to have arrived
LISTED = "_rarecut_listed"  # true where a label table has the row, else null
OVERRULED = "_rarecut_overruled"  # boolean: the row's own label is not the label table's
IS_PLACEHOLDER = "_rarecut_is_placeholder"  # boolean: its time is one that systems write for "no time"
# As text, a value that cannot be used; null in a sound row.
BAD_VALUES = {role: f"_rarecut_bad_{role}" for role in ("label", "time", "weight", "amount")}
# A tally has a row for each combination of these: its "rows", their "first" and "last" TIME, and the least BAD_VALUES.
TALLIED_BY = (DAY, KIND, MATURED, LISTED, OVERRULED, IS_PLACEHOLDER)
