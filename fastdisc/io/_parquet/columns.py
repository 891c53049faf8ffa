"""What older pickles of a Parquet scan hold in place of a `Selection`."""

from __future__ import annotations

from fastdisc.io._tables.selection import Selection


class Columns:
    features: list[str]
    roles: dict[str, str]

    def as_selection(self) -> Selection:
        roles = {"target" if role == "y" else role: name for role, name in self.roles.items()}
        return Selection(self.features, roles, [], [], [])
