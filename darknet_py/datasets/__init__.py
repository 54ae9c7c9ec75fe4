"""Reading a set of labelled pictures, in any common layout, into one checked form.

What the set declares is the authority, and only what has one reading is inferred:

    scope      which pictures the set consists of, by its data.yaml, .data file or lists
    readers    every label, in any format, as its file has it
    pairing    the picture of each label
    examples   each picture's boxes, once its labels agree
    splits     which pictures are held out for validation

`read_dataset` reads a whole set for training. `validation_split` and `class_folders` read only the pictures
that a detector or a classifier is scored on.
"""

from .examples import Example
from .reading import Dataset, DatasetOptions, read_dataset

__all__ = ["Dataset", "DatasetOptions", "Example", "read_dataset"]
