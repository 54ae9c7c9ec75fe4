"""Array operations in plain NumPy, from which the layers are built."""
