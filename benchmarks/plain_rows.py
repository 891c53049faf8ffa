import scipy.sparse as sp


def plain_rows(X):
    """The matrix as the reference takes it."""
    if not sp.issparse(X):
        return X.tolist()
    lists = X.tolil()
    return [dict(zip(*row, strict=True)) for row in zip(lists.rows, lists.data, strict=True)]
