"""What a formula leaves of its column, as one more variable."""

from rbmlab.io.examples import Array
from rbmlab.modalities.table.coding import Coding, Lazy
from rbmlab.modalities.table.relations import Formula, Values

SUFFIX = " (residual)"


def formulas_in(coding: Coding) -> dict[str, Formula]:
    relations = {name: coded.relation for name, coded in coding.fields.items()}
    return {name: each for name, each in relations.items() if isinstance(each, Formula)}


def members_of(coding: Coding, child: str) -> dict[str, list[str]]:
    """A field and the parents of its relation, each with the fields that hold it."""
    return {name: coding.fields_of(name) for name in (child, *coding.inputs(child))}


def with_residuals(coding: Coding, values: Lazy) -> Lazy:
    def compute(name: str, _: Values) -> Array:
        if (child := name.removesuffix(SUFFIX)) == name or name in values:
            return values[name]
        formula = formulas_in(coding)[child]
        return formula.residual(values[child], formula.predict(values))

    return Lazy({}, compute)
