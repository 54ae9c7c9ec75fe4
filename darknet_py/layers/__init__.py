"""One class for each cfg section, and the model built from them."""
