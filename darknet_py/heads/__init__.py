"""The heads of detectors and segmenters as plain records, and the decoding of boxes from their outputs.

A record holds only numbers, strings and tuples. The layer of the same cfg section makes it.
"""
