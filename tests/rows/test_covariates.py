import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from astropy.table import Table

import jdeconv as jd
from jdeconv._rows.covariates import Terms
from jdeconv._rows.rows import observed_rows

DATA = {"age": [30.0, 41, 52, 63], "site": ["b", "007", "c", "b"], "smoker": [True, False] * 2}
LABELS = ["age", "site[T.b]", "site[T.c]", "smoker"]
NUMBERS = [[30, 41, 52, 63], [1, 0, 0, 1], [0, 0, 1, 0], [1, 0, 1, 0]]


@pytest.mark.parametrize("container", [dict, pd.DataFrame, pl.DataFrame, pa.table, Table])
def test_every_table_gives_the_same_columns(container):
    terms = Terms.of(container(DATA))
    assert terms.labels == LABELS
    np.testing.assert_array_equal(list(terms.columns(container(DATA)).values()), NUMBERS)


def test_one_row_is_read_by_name_or_by_position():
    frame = pd.DataFrame(DATA)
    terms = Terms.of(frame)
    by_name = {"smoker": True, "site": "c", "age": 52, "other": 1}
    for row in frame.iloc[2], frame.iloc[[2], ::-1], by_name, [52, "c", True]:
        np.testing.assert_array_equal(np.ravel(list(terms.columns(row).values())), [52, 0, 1, 1])


@pytest.mark.parametrize("container", [np.array, jnp.array, list])
def test_a_matrix_has_numbered_columns(container):
    terms = Terms.of(container([[1, 2], [3, 4], [5, 6]]))
    assert terms.labels == ["z1", "z2"]
    np.testing.assert_array_equal(list(terms.columns(container([7, 8])).values()), [[7], [8]])


def test_a_categorical_keeps_its_order_and_its_gaps():
    column = pd.Series(pd.Categorical([3, 1, None, 3], categories=[3, 2, 1]), name="dose")
    columns = Terms.of(column).columns(column)
    assert list(columns) == ["dose[T.1]"]
    np.testing.assert_array_equal(columns["dose[T.1]"], [0, 1, np.nan, 0])


def test_tables_that_cannot_be_read_are_refused():
    frame, noise = pd.DataFrame(DATA), jd.noise.Normal(sd=1.0)
    terms = Terms.of(frame)
    with pytest.raises(ValueError, match="category 'd'"):
        terms.columns(frame.assign(site="d"))
    with pytest.raises(ValueError, match="lacks the column 'site'"):
        terms.columns(frame[["age"]])
    with pytest.raises(ValueError, match="different indexes"):
        observed_rows(frame.age[::-1], noise, covariates=frame)
    with pytest.raises(ValueError, match="covariate age has length 4"):
        observed_rows([1.0, 2], noise, covariates=frame)
    with pytest.raises(ValueError, match="limit is 200"):
        Terms.of({"id": [f"n{k}" for k in range(500)]})
