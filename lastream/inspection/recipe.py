"""What a good part is: the `part` section of a job. Most of its keys come from the quantities and the checks."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple, Self

from pydantic import Field, create_model, model_validator

from lastream.analysis.recognition.classifier import ClassName, IdentifySettings
from lastream.calibration.model import Calibration
from lastream.inspection.check import Check, CheckContext
from lastream.inspection.checks import CHECKS
from lastream.inspection.columns import part_columns
from lastream.inspection.limits import Limits, missing_calibration
from lastream.inspection.own_check import FunctionCheck, MeasuredColumns
from lastream.measurement.gauge import Gauge
from lastream.measurement.quantities import DIAMETERS, QUANTITIES
from lastream.measurement.readings import Quantity
from lastream.values.errors import ConfigError
from lastream.values.part import UNKNOWN_CLASS, PartInView
from lastream.values.settings import Settings
from lastream.values.verdict import Verdict

# A flaw may also be limited as a share of the outer diameter, for a recipe that serves parts of any size.
_UNITS = {name: (*Quantity.units, "percent") if each.is_flaw else Quantity.units for name, each in QUANTITIES.items()}
_LIMIT_KEYS = {f"{name}_{unit}": Limits for name, units in _UNITS.items() for unit in units}
_CHECK_KEYS = {key: kind for check in CHECKS for key, kind in check.keys.items()}
_ROUND_KEYS = tuple(key for check in CHECKS if check.needs_round for key in check.keys)
_FIELDS: dict[str, Any] = {key: (kind | None, None) for key, kind in (_LIMIT_KEYS | _CHECK_KEYS).items()}
_DeclaredKeys: Any = create_model("_DeclaredKeys", __base__=Settings, **_FIELDS)

MOST_PRODUCTS = 32
MAX_PRODUCT_SIZE_ERROR = 0.1  # a part whose size differs from every product's by a greater share belongs to none


class QuantityLimits(NamedTuple):
    """A recipe's limits on one quantity."""

    quantity: Quantity
    unit: str
    limits: Limits

    @property
    def key(self) -> str:
        """Its key in the recipe, which is also its column in parts.csv."""
        return f"{self.quantity.name}_{self.unit}"

    def overlaps(self, other: "QuantityLimits | None") -> bool:
        """Return whether a size might meet both limits. That is assumed if the other is missing or in another unit."""
        if other is None or other.unit != self.unit:
            return True
        return self.limits.verdict(other.limits.min or 0, other.limits.max or math.inf) is not Verdict.FAIL

    def beyond_px(self, size_px: float, mm_per_px: float) -> float:
        """Return how far a size lies outside the limits, or 0 if it is within them."""
        scale = mm_per_px if self.unit == "mm" else 1
        least_px = (self.limits.min or 0) / scale
        greatest_px = (self.limits.max or math.inf) / scale
        return max(least_px - size_px, size_px - greatest_px, 0)


class Recipe(_DeclaredKeys):
    """The limits and checks that a good part must meet. A quantity with no limit is measured but not judged."""

    round: bool = True  # false lets a part that is no circle pass on the other checks
    bore: bool | None = None  # whether the part has one. None means yes if a limit needs it, and else either
    flexible: bool = False  # it may lie oval, so its diameters are those of circles with its circumferences
    max_blur_px: float | None = Field(default=None, gt=0)  # None is 2, or 4 % of the radius if that is more
    guard_sigmas: float = Field(default=3.0, ge=1, le=10)  # how far inside its limits a value must be to pass
    products: dict[ClassName, "Recipe"] = Field(default={}, max_length=MOST_PRODUCTS)  # told apart by their sizes

    @model_validator(mode="before")
    @classmethod
    def _share_keys_with_products(cls, keys: object) -> object:
        """Copy the keys that stand beside `products` into each product."""
        if not (isinstance(keys, dict) and keys.get("products") and isinstance(keys["products"], dict)):
            return keys
        shared = {key: value for key, value in keys.items() if key != "products" and key in cls.model_fields}
        products = {name: shared | own if isinstance(own, dict) else own for name, own in keys["products"].items()}
        return {key: value for key, value in keys.items() if key not in shared} | {"products": products}

    @model_validator(mode="after")
    def _products_differ(self) -> Self:
        for name, product in self.products.items():
            if name == UNKNOWN_CLASS or product.products:
                raise ValueError(f"the product {name} needs another name, or holds products itself")
            size = product.sizes.get("outer_diameter")
            if not (size and size.limits.min and size.limits.max):
                raise ValueError(f"the product {name} needs a min and a max for its outer diameter")
        for (name, one), (other_name, other) in combinations(self.products.items(), 2):
            if all(size.overlaps(other.sizes.get(key)) for key, size in one.sizes.items()):
                raise ValueError(f"the products {name} and {other_name} must differ in a diameter, in the same unit")
        return self

    @model_validator(mode="before")
    @classmethod
    def _default_to_any_shape(cls, keys: object) -> object:
        """Make `round` false by default in a recipe that says what shape a part has, and gauges no rim."""
        if not isinstance(keys, dict) or not any(keys.get(key) for key in _CHECK_KEYS if key not in _ROUND_KEYS):
            return keys
        gauged = any(key in keys for key in (*_LIMIT_KEYS, *_ROUND_KEYS, "bore", "flexible", "max_blur_px"))
        return keys if gauged else {"round": False, **keys}

    @model_validator(mode="after")
    def _no_contradictions(self) -> Self:
        for name in QUANTITIES:
            keys = [f"{name}_{unit}" for unit in _UNITS[name] if getattr(self, f"{name}_{unit}")]
            if len(keys) > 1:
                raise ValueError(f"give {keys[0]} or {keys[1]}, not both")
        if self.bore is False and self.needs_bore:
            raise ValueError("bore is false, but a limit concerns the bore")
        return self

    @model_validator(mode="after")
    def _limits_make_sense(self) -> Self:
        for each in self.quantity_limits():
            key, limits = each.key, each.limits
            outer = getattr(self, f"outer_diameter_{each.unit}", None)
            if each.quantity.is_flaw and limits.max is None:
                raise ValueError(f"{key} has only min: {limits.min:g}, so the worst parts would pass. Give max")
            if each.quantity.name == "inner_diameter" and outer and outer.max and (limits.min or 0) >= outer.max:
                raise ValueError(f"{key} has min: {limits.min:g}, but must be under the outer {outer.max:g}")
        return self

    @model_validator(mode="after")
    def _round_keys_need_round(self) -> Self:
        if not self.round and (self.bore is not None or any(self.quantity_limits())):
            raise ValueError("round is false, but diameters, rims and bores are gauged only on round parts")
        if not self.round and any(getattr(self, key) for key in _ROUND_KEYS):
            names = " and ".join(f"`{key}`" for key in _ROUND_KEYS)
            raise ValueError(f"round is false, but {names} are checked only on round parts")
        return self

    @property
    def by_product(self) -> dict[str, "Recipe"]:
        """Each product's recipe by its name. A recipe without products gives itself, under an empty name."""
        return self.products or {"": self}

    @property
    def judges_something(self) -> bool:
        return self.needs_bore or bool(self.products) or any(getattr(self, key) for key in _FIELDS)

    @property
    def sizes(self) -> dict[str, QuantityLimits]:
        """The limits on the diameters, by quantity. For a part that is not gauged they come from `appearance`."""
        rough = {unit: getattr(self.appearance, f"diameter_{unit}", None) for unit in Quantity.units}
        sizes = [QuantityLimits(QUANTITIES[DIAMETERS[0]], unit, limits) for unit, limits in rough.items() if limits]
        return {
            each.quantity.name: each for each in (*sizes, *self.quantity_limits()) if each.quantity.name in DIAMETERS
        }

    @property
    def needs_bore(self) -> bool:
        return bool(self.bore) or any(each.quantity.of_bore for each in self.quantity_limits())

    def quantity_limits(self) -> Iterator[QuantityLimits]:
        for name, quantity in QUANTITIES.items():
            for unit in _UNITS[name]:
                if limits := getattr(self, f"{name}_{unit}"):
                    yield QuantityLimits(quantity, unit, limits)


class Criteria(NamedTuple):
    """The parts of a recipe that judge a measurement, read out once for speed."""

    limits: Sequence[QuantityLimits]  # in the order of their findings
    has_bore: bool | None
    guard_sigmas: float
    max_blur_px: float | None

    @classmethod
    def of(cls, recipe: Recipe) -> "Criteria":
        # A burr or a chip also breaks the other local quantities, and is the better reason, so those come last.
        limits = sorted(recipe.quantity_limits(), key=lambda each: each.quantity.local and bool(each.quantity.reason))
        return cls(limits, recipe.needs_bore or recipe.bore, recipe.guard_sigmas, recipe.max_blur_px)


class Rules:
    """A recipe made ready to use: its gauge and its checks. Without a recipe, parts are measured and not judged."""

    def __init__(
        self,
        recipe: Recipe | None,
        calibration: Calibration | None = None,
        identify: IdentifySettings | None = None,
        own_checks: Sequence[FunctionCheck] = (),
        collectors: Sequence[Check] = (),
        product: str = "",
    ) -> None:
        """Set up the gauge and the checks, or raise ConfigError. `collectors` see each part, but judge none."""
        self.product = product
        if recipe is None and own_checks:
            recipe = Recipe()
        self.recipe = recipe
        self.calibration = calibration
        self.identify = identify or IdentifySettings()
        in_mm = [each.key for each in recipe.quantity_limits() if each.unit == "mm"] if recipe else []
        if in_mm and not calibration:
            raise missing_calibration(in_mm[0])
        self.criteria = Criteria.of(recipe) if recipe else None
        self.has_bore = self.criteria.has_bore if self.criteria else None
        self.gauge = Gauge(calibration, bool(self.has_bore), bool(recipe and recipe.flexible))
        context = CheckContext(dict(recipe or ()), self.has_bore, calibration, self.identify)
        wanted = (check(context) for check in CHECKS if check.is_wanted(context))
        self.checks: list[Check] = [*wanted, *collectors]
        named = recipe.products.items() if recipe else ()
        self.products = [Rules(own, calibration, identify, own_checks, collectors, name) for name, own in named]
        self._sizes = recipe.sizes if recipe else {}
        if self.products and self.identify.model:
            raise ConfigError("part.products and identify.model both give each part its class. Keep one of them.")
        columns = ["class"] if product else []
        columns += [column for check in self.checks for column in check.columns]
        columns += [column for own in self.products for column in own.columns]
        self.columns: tuple[str, ...] = part_columns(True, columns)
        self.measured = MeasuredColumns(self.columns)
        if not product:  # the products of a job share its columns
            measuring = [check.measuring_into(self.measured) for check in own_checks]
            for rules in (self, *self.products):
                rules.checks += measuring

    def product_of(self, part: PartInView) -> tuple["Rules", bool]:
        """Return the rules of the product whose sizes are nearest to the part's, and whether the part is like it."""
        scale = self.calibration.mm_per_px(part.x, part.y) if self.calibration else 1
        diameter = 2 * part.ellipse.radius

        def misfit(product: Rules) -> tuple[float, float]:
            """Return how far both diameters together lie beyond its limits, and how far the outer one does."""
            outer, bore = (product._sizes.get(name) for name in DIAMETERS)
            bores = [bore.beyond_px(2 * rim.radius, scale) for rim in part.rims[1:]] if bore else []
            beyond = outer.beyond_px(diameter, scale) if outer else 0
            return beyond + min(bores, default=0), beyond

        nearest = min(self.products, key=misfit)
        return nearest, misfit(nearest)[1] <= MAX_PRODUCT_SIZE_ERROR * diameter

    def diameters_px(self, width: int, height: int) -> tuple[float, float] | None:
        """Return the least and the greatest diameter of a good part in the middle of an image of this size.

        If only one limit is set, it stands for both. It is None if the recipe gives no size.
        """
        if sizes := [size for product in self.products for size in product.diameters_px(width, height) or ()]:
            return min(sizes), max(sizes)
        for quantity, unit, limits in self.recipe.quantity_limits() if self.recipe else ():
            if quantity.name == "outer_diameter":
                scale = self.calibration.mm_per_px(width / 2, height / 2) if self.calibration and unit == "mm" else 1
                least, greatest = limits.min or limits.max, limits.max or limits.min
                return (least / scale, greatest / scale) if least and greatest else None
        return next(((check.part_px, check.part_px) for check in self.checks if check.part_px), None)

    def part_px(self, width: int, height: int) -> float | None:
        """Return the least diameter of a good part, as `diameters_px` gives it."""
        diameters = self.diameters_px(width, height)
        return diameters[0] if diameters else None
