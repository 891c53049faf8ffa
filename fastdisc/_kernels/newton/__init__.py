"""The compiled steps of the Newton starts."""
