"""Standard errors of a logistic model."""


class Summarised:
    pass
