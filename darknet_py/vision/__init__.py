"""Pictures in and results out: reading, resizing, boxes, masks, NMS and drawing."""
