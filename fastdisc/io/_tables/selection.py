"""Which columns a scan reads, and what for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from numbers import Integral
from typing import Any

#: A name or, in CSV, a position.
Column = str | int
Several = Column | Iterable[Column]


@dataclass(frozen=True)
class Selection:
    #: None stands for all the other columns, until `among` lists them.
    features: Any
    #: The column for each of target, sample_weight, qid and offset. An offset may have a list.
    roles: dict[str, Any]
    categorical: list[Any]
    drop: list[Any]
    keep: list[Any]

    @classmethod
    def of(
        cls,
        features: Several | None,
        categorical: Several,
        drop: Several,
        keep: Several,
        roles: dict[str, Any],
        takes_positions: bool = False,
    ) -> Selection:
        roles = {role: column for role, column in roles.items() if column is not None}
        if isinstance(roles.get("offset"), list | tuple):
            roles["offset"] = list(roles["offset"])
        listed = None if features is None else as_list(features)
        self = cls(listed, roles, as_list(categorical), as_list(drop), as_list(keep))
        singles = [column for role, column in roles.items() if role != "offset"]
        for column in (*singles, *self.mentioned):
            is_position = isinstance(column, Integral) and not isinstance(column, bool)
            if not (isinstance(column, str) or (takes_positions and is_position)):
                raise TypeError(
                    "target, features and the like take the names of columns"
                    f"{' or their positions' * takes_positions}, got {type(column).__name__}."
                )
        return self

    @property
    def by_row(self) -> dict[Any, str]:
        """The role of each column that has one."""
        return {column: role for role, own in self.roles.items() for column in as_list(own)}

    @property
    def mentioned(self) -> list[Any]:
        in_roles = [column for own in self.roles.values() for column in as_list(own)]
        return [*(self.features or ()), *in_roles, *self.categorical, *self.drop, *self.keep]

    @property
    def modelled(self) -> list[str]:
        return list(dict.fromkeys([*self.features, *self.by_row]))

    @property
    def needed(self) -> list[str]:
        return list(dict.fromkeys([*self.modelled, *self.keep]))

    def among(self, names: Sequence[str], no_features: Collection[str] = ()) -> Selection:
        """By name, with the features listed. `no_features` are left out unless they are named."""

        def named(column: Any) -> Any:
            if isinstance(column, list):
                return list(map(named, column))
            if isinstance(column, str | None):
                return column
            if not -len(names) <= column < len(names):
                raise ValueError(
                    f"There is no column at position {column}: there are {len(names)} columns, "
                    "counted from 0."
                )
            return names[column]

        roles = {role: named(column) for role, column in self.roles.items()}
        lists = map(named, (self.categorical, self.drop, self.keep))
        chosen = Selection(named(self.features), roles, *lists)
        check_present(chosen.mentioned, names)
        left_out = set(chosen.drop)
        if (features := chosen.features) is None:
            features = names
            left_out |= {*chosen.by_row, *(set(no_features) - set(chosen.categorical))}
        chosen = replace(chosen, features=[name for name in features if name not in left_out])
        check_present(chosen.features, names)
        chosen._check()
        return chosen

    def _check(self) -> None:
        if not self.features:
            raise ValueError("There is no column to take as a feature.")
        for option, names in ("features", self.features), ("keep", self.keep):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"{option} names {repeated[0]!r} more than once.")
        if (target := self.roles.get("target")) in self.features:
            raise ValueError(f"The target {target!r} is also among the features.")
        if others := sorted(set(self.categorical) - set(self.features)):
            raise ValueError(f"categorical names {others[0]!r}, which is not a feature.")
        if self.roles.get("offset") == []:
            raise ValueError("offset names no column.")


def as_list(columns: Any) -> list[Any]:
    is_many = isinstance(columns, Iterable) and not isinstance(columns, str | bytes)
    return list(columns) if is_many else [] if columns is None else [columns]


def check_present(wanted: Iterable[str], names: Sequence[str]) -> None:
    counts = Counter(names)
    for name in wanted:
        if counts[name] > 1:
            raise ValueError(f"{counts[name]} columns are named {name!r}.")
        if not counts[name]:
            near = get_close_matches(name, counts, 1)
            some = ", ".join(f"{own!r:.60}" for own in names[:20]) + ", .." * (len(names) > 20)
            hint = f"The nearest name is {near[0]!r}." if near else f"The columns are {some}."
            raise ValueError(f"There is no column {name!r}. {hint}")
