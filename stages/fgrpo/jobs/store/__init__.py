"""Keys, manifests, and finding and publishing work. Only this package imports DVC."""
