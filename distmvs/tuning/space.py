"""The settings that a search varies, checked before any work."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from distmvs.config.jobs import Range
from distmvs.config.loading import validate, with_overrides
from distmvs.errors import InputError
from distmvs.extras import require

_FORMS = "Give a list of values, or a range like {low: 0.5, high: 4, log: true}"


@dataclass(frozen=True)
class Interval:
    low: float
    high: float
    log: bool
    whole: bool  # the setting takes whole numbers only


@dataclass(frozen=True)
class Space:
    """Optuna is given the positions of a list's values, so that those may be lists or null themselves."""

    dimensions: dict[str, Interval | list[Any]]

    @classmethod
    def of(cls, given: Mapping[str, Any], settings: Mapping[str, Any], check: Callable[[Any], object]) -> Space:
        """`check` raises InputError for settings that cannot be used. It sees each value and each end of a range."""

        def attempt(name: str, value: Any) -> None:
            try:
                check(with_overrides(settings, {name: value}))
            except InputError as error:
                cause = error.cause if error.subject == "settings" else f"{error.subject}: {error.cause}"
                raise InputError(f"space.{name}", cause, error.remedy) from None

        check(settings)
        return cls({name: _dimension(name, values, attempt) for name, values in _flat(given).items()})

    def extremes(self, name: str) -> list[Any]:
        """A list's values or a range's ends; none for a setting that is not varied."""
        dimension = self.dimensions.get(name, [])
        return [dimension.low, dimension.high] if isinstance(dimension, Interval) else dimension

    def distributions(self) -> dict[str, Any]:
        kinds = require("optuna", "tune").distributions

        def distribution(dimension: Interval | list[Any]) -> Any:
            if isinstance(dimension, list):
                return kinds.CategoricalDistribution(range(len(dimension)))
            if dimension.whole:
                return kinds.IntDistribution(int(dimension.low), int(dimension.high), log=dimension.log)
            return kinds.FloatDistribution(dimension.low, dimension.high, log=dimension.log)

        return {name: distribution(dimension) for name, dimension in self.dimensions.items()}

    def changes(self, point: Mapping[str, Any]) -> dict[str, Any]:
        """The settings at one of Optuna's points."""
        return {name: d[point[name]] if isinstance(d, list) else point[name] for name, d in self.dimensions.items()}

    def point(self, changes: Mapping[str, Any]) -> dict[str, Any]:
        return {
            name: d.index(changes[name]) if isinstance(d, list) else changes[name]
            for name, d in self.dimensions.items()
        }

    def refuse(self, names: tuple[str, ...], cause: str) -> None:
        """These settings, and those below them, cannot be searched."""
        for name in self.dimensions:
            if any(f"{name}.".startswith(f"{refused}.") for refused in names):
                raise InputError(f"space.{name}", cause, "Give it one value under settings")


def _flat(given: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Names may be nested, as in a file of settings."""
    flat: dict[str, Any] = {}
    for name, values in given.items():
        is_group = isinstance(values, dict) and values and all(isinstance(v, dict | list) for v in values.values())
        flat |= _flat(values, f"{prefix}{name}.") if is_group else {f"{prefix}{name}": values}
    return flat


def _dimension(name: str, values: Any, attempt: Callable[[str, Any], None]) -> Interval | list[Any]:
    if not values or not isinstance(values, list | dict):
        raise InputError(f"space.{name}", "holds no values to choose from", _FORMS)
    if isinstance(values, list):
        for value in values:
            attempt(name, value)
        return values
    try:
        given = validate(Range, values)
    except InputError as error:
        raise InputError(f"space.{name}", error.cause.removeprefix(": Value error, "), _FORMS) from None
    attempt(name, given.low)
    attempt(name, given.high)
    try:
        attempt(name, given.low + min(given.high - given.low, 1) / 2)
    except InputError:
        return Interval(given.low, given.high, given.log, whole=True)
    return Interval(given.low, given.high, given.log, whole=False)
