"""How well a model does on labelled pictures: mAP, top-k accuracy, and the report."""
