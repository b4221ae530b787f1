"""The linear assignment problem: give each row of a matrix its own column, for the least total cost.

It is solved by shortest augmenting paths (Jonker and Volgenant, 1987), in the form for matrices that need not be square
(Crouse, 2016). SciPy has the same, but `scipy.optimize` takes hundreds of milliseconds to import. Equal costs are
decided as SciPy decides them.
"""

import numpy as np

from lastream.kernels.jit import kernel, step

_UNPAIRED = -1
_ROW = np.dtype([("price", np.float64), ("column", np.int64)])
_COLUMN = np.dtype(
    [
        ("price", np.float64),
        ("row", np.int64),
        ("distance", np.float64),  # the length of the shortest path to it so far
        ("reached_from", np.int64),  # the last row on that path
    ]
)


def cheapest_pairs(costs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and the columns of the cheapest pairs, one for each along the shorter side. Costs must be finite.

    >>> rows, columns = cheapest_pairs(np.array([[4.0, 1.0, 3.0], [2.0, 0.0, 5.0]]))
    >>> rows.tolist(), columns.tolist()
    ([0, 1], [1, 0])
    """
    if costs.shape[0] > costs.shape[1]:
        columns, rows = cheapest_pairs(costs.T)
        return rows, columns
    height, width = costs.shape
    pairs = np.zeros(height, _ROW)
    costs = np.ascontiguousarray(costs, np.float64)
    is_solved = _solve(costs, pairs, np.zeros(width, _COLUMN), np.empty(width, np.int64))
    if not is_solved:
        raise ValueError("the costs of an assignment must be finite")
    return np.arange(height), pairs["column"]


@kernel
def _solve(costs: np.ndarray, rows: np.ndarray, columns: np.ndarray, order: np.ndarray) -> bool:
    """Pair the rows one by one. Returns False if one has no finite cost.

    The prices are the dual variables: a cost less its row's and its column's price is never negative, and 0 for a pair.
    """
    for column in columns:
        column.row = _UNPAIRED
    for start in range(rows.size):
        first_reached = _find_path(costs, start, rows, columns, order)
        if first_reached < 0:
            return False
        _update_prices(start, rows, columns, order[first_reached:])
        _pair_along_path(start, order[first_reached], rows, columns)
    return True


@step
def _find_path(costs: np.ndarray, start: int, rows: np.ndarray, columns: np.ndarray, order: np.ndarray) -> int:
    """Dijkstra's search from a row to the nearest unpaired column.

    Returns that column's place in `order`, or -1 if there is no path. The other columns that were reached follow it.
    """
    unreached = columns.size
    for place in range(unreached):
        order[place] = unreached - 1 - place
        columns[place].distance = np.inf
    row = start
    travelled = 0.0
    while row != _UNPAIRED:
        nearest = -1
        least = np.inf
        for place in range(unreached):
            column = columns[order[place]]
            distance = travelled + costs[row, order[place]] - rows[row].price - column.price
            if distance < column.distance:
                column.distance = distance
                column.reached_from = row
            # Of columns that are equally near, an unpaired one ends the search.
            if column.distance < least or (column.distance == least and column.row == _UNPAIRED):
                nearest = place
                least = column.distance
        if not np.isfinite(least):
            return -1
        unreached -= 1
        order[nearest], order[unreached] = order[unreached], order[nearest]
        row = columns[order[unreached]].row
        travelled = least
    return unreached


@step
def _update_prices(start: int, rows: np.ndarray, columns: np.ndarray, reached: np.ndarray) -> None:
    """Change the prices of all that the search reached. `reached` begins with the column at the path's end."""
    path_length = columns[reached[0]].distance
    rows[start].price += path_length
    for index in reached[1:]:
        column = columns[index]
        rows[column.row].price += path_length - column.distance
        column.price -= path_length - column.distance


@step
def _pair_along_path(start: int, end: int, rows: np.ndarray, columns: np.ndarray) -> None:
    """From the end back, each row takes the next column on the path and gives up its own."""
    column = end
    row = _UNPAIRED
    while row != start:
        row = columns[column].reached_from
        columns[column].row = row
        rows[row].column, column = column, rows[row].column
