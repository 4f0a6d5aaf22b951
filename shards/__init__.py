"""From image files to batches: packing, sample order, decoding and augmentation."""
