"""Detection, classification and segmentation, and the pipeline that runs them over pictures and videos."""
