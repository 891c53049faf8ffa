"""A model as fitted objects of scikit-learn, NumPy, SciPy and pandas alone."""
