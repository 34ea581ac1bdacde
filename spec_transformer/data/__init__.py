"""Plain data shared by every layer. Nothing here imports torch."""
