"""Network training: the shared trainer, dataset, augmentation and losses. Requires PyTorch."""
