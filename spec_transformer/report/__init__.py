"""Results as people and tools read them. Nothing here imports torch."""
