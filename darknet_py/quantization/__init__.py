"""From a float model to an int8 one: calibration, rounding, and the choice of layers."""
