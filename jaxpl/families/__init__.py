"""Node families: each defines a conditional distribution. `register` adds one from outside the package."""

from jaxpl.families.categorical import Categorical
from jaxpl.families.discrete import Discrete
from jaxpl.families.family import Family
from jaxpl.families.gaussian import Gaussian
from jaxpl.families.ising import Ising
from jaxpl.families.ordinal import Ordinal

__all__ = ["FAMILIES", "Categorical", "Discrete", "Family", "Gaussian", "Ising", "Ordinal", "register"]

FAMILIES: dict[str, Family] = {family.name: family for family in (Gaussian(), Ising(), Ordinal(), Categorical())}


def register(family: Discrete) -> None:
    """Make `family.name` a valid value of the option `family`.

    Parameters
    ----------
    family : Discrete
        An instance of a subclass of `Discrete`. Its name must not belong to another family.
    """
    if FAMILIES.setdefault(family.name, family) != family:
        raise ValueError(f"there is already a family named {family.name!r}")
