"""scikit-learn's estimator protocol. Its base class is not used, as importing that costs 0.7 s and 100 MB."""

import inspect
from typing import Any, Self

lazy from sklearn.exceptions import NotFittedError
lazy from sklearn.utils import InputTags, Tags, TargetTags

from whylift.errors import InputError, listed, quoted


class Estimator:
    """Works with `clone`, `Pipeline` and `set_params`. `__init__` must only store its arguments."""

    @classmethod
    def _defaults(cls) -> dict[str, Any]:
        return {name: parameter.default for name, parameter in inspect.signature(cls).parameters.items()}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own = {name: getattr(self, name) for name in self._defaults()}
        nested = {
            name: value
            for name, value in own.items()
            if deep and hasattr(value, "get_params") and not isinstance(value, type)
        }
        return own | {
            f"{name}__{key}": value for name, model in nested.items() for key, value in model.get_params().items()
        }

    def set_params(self, **parameters: Any) -> Self:
        for key, value in sorted(parameters.items()):  # a model before its own parameters
            name, _, inner = key.partition("__")
            if inner and hasattr(getattr(self, name, None), "set_params"):
                getattr(self, name).set_params(**{inner: value})
                continue
            if key not in self._defaults():
                raise InputError(f"{type(self).__name__} has no {quoted(key)}. It takes {listed(self._defaults())}.")
            setattr(self, name, value)
        return self

    def __repr__(self) -> str:
        defaults = self._defaults()
        changed = (
            f"{name}={value!r}"
            for name, value in self.get_params(deep=False).items()
            if repr(value) != repr(defaults[name])
        )
        return f"{type(self).__name__}({', '.join(changed)})"

    def __sklearn_is_fitted__(self) -> bool:
        return any(name.endswith("_") for name in vars(self))

    def __sklearn_tags__(self) -> Any:
        return Tags(
            None, TargetTags(required=True), input_tags=InputTags(allow_nan=True, categorical=True, string=True)
        )

    def _require_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
