"""What the solver and the ridge search need to know about a data set, in any dimension."""

from jax import Array

from jdeconv._base.pytree import static
from jdeconv._base.status import Result
from jdeconv._optim.simplex import Program


class WeightsProblem(Result):
    """Rows in folds, and the atoms on which kernels stand.

    Lengths are measured so that the kernel is a standard normal density. The solver's penalty is
    then γ `unit` / n², which makes its term (γ / 2n) Σ p² for rows of equal weight.
    """

    #: Each fold's share of the data at each atom, of shape (folds, atoms). It adds up to 1.
    mass: Array
    #: The effective number of rows.
    size: Array
    #: The volume of a unit cube, in the data's units.
    unit: Array
    dimensions: int = static()
    #: The rank of the preconditioner.
    rank: int = static()

    def program(self, included: Array) -> Program:
        """The discrepancy from the data, in which each fold is multiplied by `included`."""
        raise NotImplementedError

    def held_out(self, p: Array, fold: Array) -> tuple[Array, Array, Array]:
        """Where a fold's rows lie: their share, f̂ ∗ η, and the peak of K ∗ η."""
        raise NotImplementedError
