"""The files that a run over pictures or a video writes: records, drawn copies, crops and labels."""
