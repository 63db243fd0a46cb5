"""Sources, the image store, splits, episodes and augmentation."""
