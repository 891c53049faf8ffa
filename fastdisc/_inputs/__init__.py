"""From the arguments of `fit` to a source of labelled rows. X crosses this layer once."""
