"""The base of everything that is stored as JSON."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """Immutable and validated. Infinite values survive a round trip, as strings."""

    model_config = ConfigDict(frozen=True, extra="forbid", ser_json_inf_nan="strings", protected_namespaces=())
